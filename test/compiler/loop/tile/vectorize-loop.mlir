// RUN: ferrule-opt %s --split-input-file --vectorize-loop | FileCheck %s

// CHECK-LABEL: func @main
// CHECK-NOT: scf.for
// CHECK: %[[V:.+]] = loop.load %arg0{{.*}} : memref<4xf32> to vector<4xf32>
// CHECK: loop.store %[[V]], %arg1
module attributes {ferrule.target = "c_static -mcpu=cortex-a53"} {
  func.func @main(%a: memref<4xf32>, %b: memref<4xf32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    scf.for %i = %c0 to %c4 step %c1 {
      %v = memref.load %a[%i] : memref<4xf32>
      memref.store %v, %b[%i] : memref<4xf32>
    } {loop.vectorize}
    return
  }
}

// -----

module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  // CHECK-LABEL: func @bytes
  // CHECK: scf.for {{.*}} to %c16{{.*}} step %c8
  // CHECK: loop.load %arg0{{.*}} count %c8{{.*}} {is_unsigned} : memref<19xi8> to vector<8xi32>
  // CHECK-NEXT: arith.sitofp
  // CHECK: }
  // CHECK: loop.load %arg0[%c16{{.*}}] count %c3
  // CHECK: loop.store {{.*}} count %c3
  func.func @bytes(%x: memref<19xi8>, %y: memref<19xf32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 19 : index
    scf.for %i = %c0 to %n step %c1 {
      %a = memref.load %x[%i] : memref<19xi8>
      %b = arith.uitofp %a : i8 to f32
      memref.store %b, %y[%i] : memref<19xf32>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @maximum
  // CHECK: %[[PARTIAL:.+]] = scf.for {{.*}} step %c8{{.*}} -> (vector<8xf32>)
  // CHECK: %[[USED:.+]] = vector.create_mask %c3
  // CHECK: %[[REST:.+]] = arith.select %[[USED]]
  // CHECK: %[[ALL:.+]] = arith.maximumf %[[PARTIAL]], %[[REST]]
  // CHECK: %[[MOST:.+]] = vector.reduction <maximumf>, %[[ALL]]
  // CHECK: arith.maximumf %arg1, %[[MOST]]
  func.func @maximum(%x: memref<19xf32>, %least: f32) -> f32 {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 19 : index
    %most = scf.for %i = %c0 to %n step %c1 iter_args(%sofar = %least) -> f32 {
      %a = memref.load %x[%i] : memref<19xf32>
      %next = arith.maximumf %sofar, %a : f32
      scf.yield %next : f32
    } {loop.vectorize}
    return %most : f32
  }

  // CHECK-LABEL: func @long_sum
  // CHECK: %[[CHAINS:.+]]:4 = scf.for {{.*}} step %c32
  // CHECK: arith.addf %[[CHAINS]]#0, %[[CHAINS]]#2
  // CHECK: vector.reduction <add>
  func.func @long_sum(%x: memref<96xf32>, %first: f32) -> f32 {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 96 : index
    %sum = scf.for %i = %c0 to %n step %c1 iter_args(%sofar = %first) -> f32 {
      %a = memref.load %x[%i] : memref<96xf32>
      %next = arith.addf %sofar, %a : f32
      scf.yield %next : f32
    } {loop.vectorize}
    return %sum : f32
  }

  // The row's number is the same in every lane, though the loop may not run at all.
  // CHECK-LABEL: func @row_of_table
  // CHECK: memref.load %arg1
  // CHECK: loop.load %arg0
  func.func @row_of_table(%table: memref<?xf32>, %rows: memref<1xi64>, %y: memref<?xf32>, %n: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    scf.for %i = %c0 to %n step %c1 {
      %wide = memref.load %rows[%c0] : memref<1xi64>
      %row = arith.index_cast %wide : i64 to index
      %start = arith.muli %row, %n : index
      %at = arith.addi %start, %i : index
      %a = memref.load %table[%at] : memref<?xf32>
      memref.store %a, %y[%i] : memref<?xf32>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @gather_with_work
  // CHECK: vector.gather %arg0
  // CHECK: math.log {{.*}} vector<8xf32>
  func.func @gather_with_work(%x: memref<99xf32>, %places: memref<16xi32>, %y: memref<16xf32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 16 : index
    scf.for %i = %c0 to %n step %c1 {
      %place = memref.load %places[%i] : memref<16xi32>
      %at = arith.index_cast %place : i32 to index
      %a = memref.load %x[%at] : memref<99xf32>
      %b = math.log %a : f32
      memref.store %b, %y[%i] : memref<16xf32>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @gather_bytes
  // CHECK: %[[BYTES:.+]] = vector.gather %arg0{{.*}} into vector<8xi8>
  // CHECK-NEXT: arith.extui %[[BYTES]] : vector<8xi8> to vector<8xi32>
  func.func @gather_bytes(%x: memref<99xi8>, %places: memref<16xi32>, %y: memref<16xf32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 16 : index
    scf.for %i = %c0 to %n step %c1 {
      %place = memref.load %places[%i] : memref<16xi32>
      %at = arith.index_cast %place : i32 to index
      %byte = memref.load %x[%at] : memref<99xi8>
      %a = arith.sitofp %byte : i8 to f32
      %b = math.log %a : f32
      memref.store %b, %y[%i] : memref<16xf32>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @wide_elements
  // CHECK: scf.for {{.*}} to %c192{{.*}} step %c64
  // CHECK: scf.for {{.*}} to %c64
  // CHECK: arith.addi {{.*}} : i64
  // CHECK: } {loop.independent
  // CHECK: scf.for {{.*}} = %c192{{.*}} to %c200
  // CHECK: arith.addi {{.*}} : i64
  func.func @wide_elements(%x: memref<200xi64>, %y: memref<200xi64>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 200 : index
    scf.for %i = %c0 to %n step %c1 {
      %a = memref.load %x[%i] : memref<200xi64>
      %b = arith.addi %a, %a : i64
      memref.store %b, %y[%i] : memref<200xi64>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @gather_alone
  // CHECK-NOT: vector<
  func.func @gather_alone(%x: memref<99xf32>, %places: memref<16xi32>, %y: memref<16xf32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 16 : index
    scf.for %i = %c0 to %n step %c1 {
      %place = memref.load %places[%i] : memref<16xi32>
      %at = arith.index_cast %place : i32 to index
      %a = memref.load %x[%at] : memref<99xf32>
      memref.store %a, %y[%i] : memref<16xf32>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @index_beyond_a_lane
  // CHECK-NOT: vector<
  func.func @index_beyond_a_lane(%y: memref<16xf32>, %first: i64) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 16 : index
    scf.for %i = %c0 to %n step %c1 {
      %wide = arith.index_cast %i : index to i64
      %sum = arith.addi %wide, %first : i64
      %a = arith.sitofp %sum : i64 to f32
      memref.store %a, %y[%i] : memref<16xf32>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @recurrence
  // CHECK-NOT: vector<
  func.func @recurrence(%x: memref<19xf32>, %first: f32) -> f32 {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = arith.constant 19 : index
    %last = scf.for %i = %c0 to %n step %c1 iter_args(%sofar = %first) -> f32 {
      %a = memref.load %x[%i] : memref<19xf32>
      %scaled = arith.mulf %sofar, %a : f32
      %next = arith.addf %sofar, %scaled : f32
      scf.yield %next : f32
    } {loop.vectorize}
    return %last : f32
  }

  // CHECK-LABEL: func @no_vector_form
  // CHECK-NOT: vector<
  // CHECK: math.cbrt %{{.+}} : f32
  func.func @no_vector_form(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    scf.for %i = %c0 to %n step %c1 {
      %a = memref.load %x[%i] : memref<?xf32>
      %b = math.cbrt %a : f32
      memref.store %b, %y[%i] : memref<?xf32>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @not_marked
  // CHECK-NOT: vector<
  func.func @not_marked(%v: f32, %y: memref<?xf32>, %n: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    scf.for %i = %c0 to %n step %c1 {
      memref.store %v, %y[%i] : memref<?xf32>
    }
    return
  }
}

// -----

module attributes {ferrule.target = "c_static -mcpu=c7x"} {
  // A loop that never widens its bytes takes 32 at a time, even at a short stride.
  // CHECK-LABEL: func @bytes
  // CHECK: loop.load {{.*}} {stride = 2 : si64} : memref<80xi8> to vector<32xi8>
  // CHECK: arith.maxui {{.*}} : vector<32xi8>
  // CHECK: loop.store {{.*}} count %c8
  func.func @bytes(%x: memref<80xi8>, %y: memref<40xi8>, %least: i8) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c40 = arith.constant 40 : index
    scf.for %i = %c0 to %c40 step %c1 {
      %twice = affine.apply affine_map<(i) -> (2 * i)>(%i)
      %v = memref.load %x[%twice] : memref<80xi8>
      %r = arith.maxui %v, %least : i8
      memref.store %r, %y[%i] : memref<40xi8>
    } {loop.vectorize}
    return
  }

  // CHECK-LABEL: func @integer_sum
  // CHECK: loop.load {{.*}} to vector<8xi32>
  // CHECK: vector.reduction <add>, {{.*}} into i32
  func.func @integer_sum(%x: memref<49xi8>, %first: i32) -> i32 {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c49 = arith.constant 49 : index
    %sum = scf.for %i = %c0 to %c49 step %c1 iter_args(%sofar = %first) -> i32 {
      %v = memref.load %x[%i] : memref<49xi8>
      %wide = arith.extsi %v : i8 to i32
      %next = arith.addi %sofar, %wide : i32
      scf.yield %next : i32
    } {loop.vectorize}
    return %sum : i32
  }
}

// -----

// RUN: ferrule-opt %s --split-input-file --vectorize-loop=enable-vectorize=false \
// RUN:   | FileCheck %s --check-prefix=OFF --implicit-check-not="vector<" --implicit-check-not=loop.vectorize
// OFF: scf.for
module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  // CHECK-LABEL: func @main
  // CHECK: arith.muli {{.*}} vector<8xi32>
  func.func @main(%x: memref<19xi32>, %y: memref<19xi32> {ferrule.output}) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c19 = arith.constant 19 : index
    scf.for %i = %c0 to %c19 step %c1 {
      %v = memref.load %x[%i] : memref<19xi32>
      %square = arith.muli %v, %v : i32
      %r = arith.maxsi %square, %v : i32
      memref.store %r, %y[%i] : memref<19xi32>
    } {loop.vectorize}
    return
  }
}
