// RUN: ferrule-opt %s --align-library-operands -o %t.0
// RUN: ferrule-opt %t.0 --tile-for-fast-memory -o %t.1
// RUN: ferrule-opt %t.1 --stage-transfers -o %t.2
// RUN: ferrule-opt %t.2 --double-buffer -o %t.3
// RUN: ferrule-opt %t.3 --pipeline-transfers -o %t.4
// RUN: ferrule-opt %t.4 --flatten-tensor --plan-fast-memory -o %t.5
// RUN: FileCheck %s --check-prefix=ALIGNED < %t.0
// RUN: FileCheck %s --check-prefix=TILED < %t.1
// RUN: FileCheck %s --check-prefix=STAGED < %t.2
// RUN: FileCheck %s --check-prefix=DOUBLED < %t.3
// RUN: FileCheck %s --check-prefix=PIPELINED < %t.4
// RUN: FileCheck %s --check-prefix=PLANNED < %t.5

// The caller's input is copied; the output is an allocation already.
// ALIGNED: memref.copy
// ALIGNED: nn.conv
// ALIGNED-NOT: memref.copy

// The whole input is fetched first.
// TILED: loop.dma_start {{.*}} memref<6400xi8
// TILED: scf.for {{.*}} to %c4
// TILED: nn.conv {{.*}} memref<64x64x1x1xi8, {{.*}}loop.stage = 1
// TILED: loop.stream

// STAGED: memref.alloc() {loop.fast, {{.*}} memref<4096xi8>
// STAGED: scf.for
// STAGED: loop.dma_start
// STAGED-NEXT: loop.dma_wait
// STAGED: nn.conv

// DOUBLED: (s0 * 4096 - (s0 floordiv 2) * 8192)
// DOUBLED: memref.alloc() {loop.fast, {{.*}} memref<8192xi8>
// DOUBLED: loop.double_buffered

// PIPELINED: loop.dma_start
// PIPELINED: scf.for {{.*}} to %c3
// PIPELINED: loop.dma_wait
// PIPELINED: loop.dma_start
// PIPELINED: nn.conv
// PIPELINED: } {loop.name = "part"}
// PIPELINED-NOT: loop.dma_start
// PIPELINED: loop.dma_wait
// PIPELINED: nn.conv

// The guard, the input and two tiles fit. The output stays where it was.
// PLANNED: loop.fast_memory : memref<14720xi8>
// PLANNED: memref.alloc() : memref<25600xi8>
// PLANNED-DAG: memref.view %{{.*}}[%c128{{.*}} to memref<6400xi8>
// PLANNED-DAG: memref.view %{{.*}}[%c6528{{.*}} to memref<8192xi8>
module attributes {ferrule.target = "c_static -mcpu=c7x -l2-sram-size=32768"} {
  func.func @main(%x: memref<1x64x10x10xi8>, %w: memref<256x64x1x1xi8>) {
    %y = memref.alloc() : memref<1x256x10x10xi8>
    nn.conv nchw ins(%x, %w : memref<1x64x10x10xi8>, memref<256x64x1x1xi8>)
      outs(%y : memref<1x256x10x10xi8>)
      {nn.library = {function = "f", alignment = 64, channel_step = 64, guard_bytes = 1}}
      epilogue {
      ^bb0(%sum: i32):
        %byte = arith.trunci %sum : i32 to i8
        nn.yield %byte : i8
      }
    return
  }
}
