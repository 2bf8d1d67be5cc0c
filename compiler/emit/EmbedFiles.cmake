# cmake -DOUTPUT=FILE -DFILES=LIST -P EmbedFiles.cmake writes the table of EmbeddedFiles.cpp.
set(table "")
foreach(file IN LISTS FILES)
  file(READ "${file}" content)
  get_filename_component(name "${file}" NAME)
  string(APPEND table "{\"${name}\", R\"embedded(${content})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${table}")
