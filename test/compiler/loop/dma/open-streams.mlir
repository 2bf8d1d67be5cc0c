// RUN: ferrule-opt %s --open-streams | FileCheck %s

// The buffer that the loop also writes is left to ordinary loads.
// CHECK: loop.stream_open 0 on %arg0[%{{.*}}] count 1024 as vector<32xi8>
// CHECK: scf.for
// CHECK-NEXT: loop.load %arg0{{.*}} {engine = 0 : i64}
// CHECK-NOT: engine
// CHECK: loop.stream_close 0
module attributes {ferrule.target = "c_static -mcpu=c7x"} {
  func.func @main(%x: memref<1024xi8>, %y: memref<1024xi8>) {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %end = arith.constant 1024 : index
    scf.for %i = %c0 to %end step %c32 {
      %a = loop.load %x[%i] count %c32 : memref<1024xi8> to vector<32xi8>
      %b = loop.load %y[%i] count %c32 : memref<1024xi8> to vector<32xi8>
      %most = arith.maxsi %a, %b : vector<32xi8>
      loop.store %most, %y[%i] count %c32 : vector<32xi8> to memref<1024xi8>
    }
    return
  }
}
