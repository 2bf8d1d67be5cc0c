// RUN: ferrule-opt %s --split-input-file --share-reductions | FileCheck %s

// CHECK-LABEL: func @sum
// CHECK: scf.parallel {{.*}} to (%c16) {{.*}} init
// CHECK: linalg.generic {{.*}} memref<3x4096xi32, strided
// CHECK: scf.reduce
func.func @sum(%x: memref<3x65536xi32>, %y: memref<1xi32>) {
  %k7 = arith.constant 7 : i32
  linalg.fill ins(%k7 : i32) outs(%y : memref<1xi32>)
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (0)>],
                  iterator_types = ["reduction", "reduction"]}
      ins(%x : memref<3x65536xi32>) outs(%y : memref<1xi32>) {
  ^bb0(%v: i32, %sofar: i32):
    %next = arith.addi %sofar, %v : i32
    linalg.yield %next : i32
  }
  return
}

// -----

// CHECK-LABEL: func @short
// CHECK-NOT: scf.parallel
// CHECK-LABEL: func @not_associative
// CHECK-NOT: scf.parallel
func.func @short(%x: memref<3x64xi32>, %y: memref<1xi32>) {
  %k7 = arith.constant 7 : i32
  linalg.fill ins(%k7 : i32) outs(%y : memref<1xi32>)
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (0)>],
                  iterator_types = ["reduction", "reduction"]}
      ins(%x : memref<3x64xi32>) outs(%y : memref<1xi32>) {
  ^bb0(%v: i32, %sofar: i32):
    %next = arith.addi %sofar, %v : i32
    linalg.yield %next : i32
  }
  return
}
func.func @not_associative(%x: memref<3x65536xi32>, %y: memref<1xi32>) {
  %k7 = arith.constant 7 : i32
  linalg.fill ins(%k7 : i32) outs(%y : memref<1xi32>)
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (0)>],
                  iterator_types = ["reduction", "reduction"]}
      ins(%x : memref<3x65536xi32>) outs(%y : memref<1xi32>) {
  ^bb0(%v: i32, %sofar: i32):
    %next = arith.subi %sofar, %v : i32
    linalg.yield %next : i32
  }
  return
}

// -----

// CHECK-LABEL: func @main
// CHECK: scf.reduce
func.func @main(%x: memref<3x50001xi32>, %y: memref<1xi32> {ferrule.output}) {
  %k7 = arith.constant 7 : i32
  linalg.fill ins(%k7 : i32) outs(%y : memref<1xi32>)
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (0)>],
                  iterator_types = ["reduction", "reduction"]}
      ins(%x : memref<3x50001xi32>) outs(%y : memref<1xi32>) {
  ^bb0(%v: i32, %sofar: i32):
    %next = arith.addi %sofar, %v : i32
    linalg.yield %next : i32
  }
  return
}
