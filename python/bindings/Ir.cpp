#include "Ir.h"

#include "Errors.h"

#include "editing/EditableModule.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace ferrule {
namespace {

void translate(const std::exception_ptr &exception, void *) {
  try {
    std::rethrow_exception(exception);
  } catch (const EditError &error) {
    using Kind = EditError::Kind;
    setError(error.kind == Kind::Stale   ? "StaleHandleError"
             : error.kind == Kind::Crash ? "InternalError"
                                         : "IRError",
             error.what());
  }
}

/// Strings and elements are any bytes.
nb::tuple toTuple(const AttributeTree &tree) {
  nb::list keys, children;
  for (const std::string &key : tree.keys)
    keys.append(toText(key));
  for (const AttributeTree &child : tree.children)
    children.append(toTuple(child));
  return nb::make_tuple(tree.kind, tree.type, nb::bytes(tree.data.data(), tree.data.size()), keys,
                        children);
}

} // namespace

// Every call holds the GIL throughout, which is what makes a module safe to share between threads.
void bindIr(nb::module_ &module) {
  nb::register_exception_translator(translate);

  nb::class_<BufferFacts>(module, "BufferFacts")
      .def_ro("value", &BufferFacts::value)
      .def_ro("declaration", &BufferFacts::declaration)
      .def_ro("space", &BufferFacts::space)
      .def_ro("storage", &BufferFacts::storage)
      .def_ro("offset", &BufferFacts::offset)
      .def_ro("bytes", &BufferFacts::bytes)
      .def_ro("aliases", &BufferFacts::aliases)
      .def_ro("uses", &BufferFacts::uses);

  using Ir = EditableModule;
  nb::class_<Ir>(module, "Ir")
      .def("__init__",
           [](Ir *self, const nb::bytes &source, const std::string &name) {
             new (self) Ir(std::string(source.c_str(), source.size()), name);
           })
      .def("clone", &Ir::clone)
      .def("verify", &Ir::verify)
      .def("run_passes", &Ir::runPasses)
      .def("print", &Ir::print)
      .def("root", &Ir::root)
      .def("is_live", &Ir::isLive)
      .def("name", &Ir::name)
      .def("parent", &Ir::parent)
      .def("block_counts", &Ir::blockCounts)
      .def("operations", &Ir::operations)
      .def("walk", &Ir::walk)
      .def("operands", &Ir::operands)
      .def("successors", &Ir::successors)
      .def("result_count", &Ir::resultCount)
      .def("argument_count", &Ir::argumentCount)
      .def("type_of", &Ir::typeOf)
      .def("name_of", &Ir::nameOf)
      .def("uses", &Ir::uses)
      .def("sources",
           [](Ir &self, OpHandle op) {
             nb::list sources;
             for (const std::string &source : self.sources(op))
               sources.append(toText(source));
             return sources;
           })
      .def("attribute_names", &Ir::attributeNames)
      .def("attribute",
           [](Ir &self, OpHandle op, const std::string &name) -> nb::object {
             std::optional<AttributeTree> tree = self.attribute(op, name);
             if (!tree)
               return nb::none();
             return toTuple(*tree);
           })
      .def("buffers", &Ir::buffers)
      .def("set_attribute", &Ir::setAttribute)
      .def("remove_attribute", &Ir::removeAttribute)
      .def("set_operand", &Ir::setOperand)
      .def("set_type", &Ir::setType)
      .def("erase", &Ir::erase)
      .def("move", &Ir::move)
      .def("create", &Ir::create, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg())
      .def("insert", &Ir::insert)
      .def("copy", &Ir::copy, nb::arg(), nb::arg().none(), nb::arg())
      .def("adopt", &Ir::adopt);
}

} // namespace ferrule
