"""A factory for each loop-level pass. docs/passes.md shows what each does."""
# ruff: noqa: N802 - these are the names that TVM's users know

from .. import _native
from ..errors import IRError
from .passes import BuiltinPass, Pass


def AnnotateEntryFunc() -> Pass:
    """Marks the entry function, if the module leaves no doubt which it is."""
    return BuiltinPass("AnnotateEntryFunc")


def BF16ComputeLegalize() -> Pass:
    """Computes in f32 what is written in bf16."""
    return BuiltinPass("BF16ComputeLegalize")


def BF16StorageLegalize() -> Pass:
    """Stores bf16 as 16-bit integers. It follows `BF16ComputeLegalize`."""
    return BuiltinPass("BF16StorageLegalize")


def BindTarget(target: str) -> Pass:
    """Gives the module its target, such as "c_static -mcpu=c7x"."""
    if not isinstance(target, str):
        raise IRError(f"a target is a string, not {target!r}")
    return BuiltinPass("BindTarget", target=_native.Target(target).text)


def CommonSubexprElim() -> Pass:
    """Computes each repeated expression once."""
    return BuiltinPass("CommonSubexprElim")


def ConvertSSA() -> Pass:
    """Turns variables that live in memory into values that are defined once."""
    return BuiltinPass("ConvertSSA")


def DecorateDeviceScope() -> Pass:
    """Wraps the body of each function in a device region."""
    return BuiltinPass("DecorateDeviceScope")


def FP8ComputeLegalize(promote_dtype: str = "float32") -> Pass:
    """Computes in "float32" or "float16" what is written in 8-bit floats."""
    if promote_dtype not in ("float32", "float16"):
        raise IRError(f"promote_dtype must be 'float32' or 'float16', not {promote_dtype!r}")
    return BuiltinPass("FP8ComputeLegalize", promote_dtype=promote_dtype)


def FP8StorageLegalize() -> Pass:
    """Stores 8-bit floats as bytes. It follows `FP8ComputeLegalize`."""
    return BuiltinPass("FP8StorageLegalize")


def FlattenTensor() -> Pass:
    """Makes every buffer one-dimensional, and every access a linear index."""
    return BuiltinPass("FlattenTensor")


def ForceNarrowIndexToInt32() -> Pass:
    """Computes indices in 32 bits, with no proof that they fit."""
    return BuiltinPass("ForceNarrowIndexToInt32")


def HoistIf() -> Pass:
    """Moves a condition out of the loops in which it does not change."""
    return BuiltinPass("HoistIf")


def LowerIntrin() -> Pass:
    """Rewrites operations into those that the target has."""
    return BuiltinPass("LowerIntrin")


def LowerTVMBuiltin() -> Pass:
    """Gives each packed call its slots for arguments and result."""
    return BuiltinPass("LowerTVMBuiltin")


def LowerTensorLayouts() -> Pass:
    """Applies each buffer's layout to its storage and its accesses."""
    return BuiltinPass("LowerTensorLayouts")


def LowerThreadAllreduce() -> Pass:
    """Lowers a reduction across workers."""
    return BuiltinPass("LowerThreadAllreduce")


def MakePackedAPI() -> Pass:
    """Exposes the entry function through the TVM FFI calling convention."""
    return BuiltinPass("MakePackedAPI")


def NarrowDataType(target_bits: int) -> Pass:
    """Computes indices in `target_bits` bits where they provably fit, after `FlattenTensor`."""
    return BuiltinPass("NarrowDataType", target_bits=target_bits)


def PointerValueTypeRewrite() -> Pass:
    """Gives a buffer the element type in which it is accessed."""
    return BuiltinPass("PointerValueTypeRewrite")


def RemoveNoOp() -> Pass:
    """Removes what has no effect."""
    return BuiltinPass("RemoveNoOp")


def RenormalizeSplitPattern() -> Pass:
    """Turns `i % (a * b) // a` into `i // a % b`."""
    return BuiltinPass("RenormalizeSplitPattern")


def SkipAssert() -> Pass:
    """Removes assertions."""
    return BuiltinPass("SkipAssert")


def SplitHostDevice() -> Pass:
    """Outlines device regions into kernels, and launches them."""
    return BuiltinPass("SplitHostDevice")


def StmtSimplify() -> Pass:
    """Simplifies arithmetic and conditions, using the ranges of loops."""
    return BuiltinPass("StmtSimplify")


def StorageRewrite() -> Pass:
    """Places every allocation in one arena, sharing bytes where lifetimes allow."""
    return BuiltinPass("StorageRewrite")


def TileDispatch() -> Pass:
    """Gives each tile its microkernel."""
    return BuiltinPass("TileDispatch")


def UnrollLoop() -> Pass:
    """Unrolls marked loops. `PassContext.config` gives its options."""
    return BuiltinPass("UnrollLoop")


def VectorizeLoop(enable_vectorize: bool = True) -> Pass:
    """Rewrites marked loops on the target's vectors, or leaves them scalar if it is turned off."""
    return BuiltinPass("VectorizeLoop", enable_vectorize=bool(enable_vectorize))


def VerifyMemory() -> Pass:
    """Raises IRError where the host touches memory that only the device has."""
    return BuiltinPass("VerifyMemory")
