"""Every element type, once. The client-only package carries this file, and may lack `ml_dtypes`."""

from typing import NamedTuple


class ElementType(NamedTuple):
    name: str
    """In NumPy, or else in `ml_dtypes`."""
    code: int
    """DLPack's type code."""
    bits: int
    mlir: str | None = None
    """The spelling in the IR, for the types whose constants `ferrule.ir` converts to arrays."""
    in_numpy: bool = True
    in_models: bool = True
    """Whether a compiled model's input or output can have the type."""

    @property
    def abi_code(self) -> int:
        """The `ferrule_dtype` of ferrule_abi.h."""
        return self.code * 256 + self.bits


_ROWS = (
    ElementType("bool", 6, 8, "i1"),
    *(ElementType(f"int{bits}", 0, bits, f"i{bits}") for bits in (8, 16, 32, 64)),
    *(ElementType(f"uint{bits}", 1, bits, f"ui{bits}") for bits in (8, 16, 32, 64)),
    *(ElementType(f"float{bits}", 2, bits, f"f{bits}") for bits in (16, 32, 64)),
    *(ElementType(f"complex{bits}", 5, bits, in_models=False) for bits in (64, 128)),
    *(ElementType(f"int{bits}", 0, bits, in_numpy=False) for bits in (2, 4)),
    *(ElementType(f"uint{bits}", 1, bits, in_numpy=False) for bits in (2, 4)),
    ElementType("bfloat16", 4, 16, "bf16", in_numpy=False),
    ElementType("float8_e4m3fn", 10, 8, "f8E4M3FN", in_numpy=False),
    ElementType("float8_e4m3fnuz", 11, 8, "f8E4M3FNUZ", in_numpy=False),
    ElementType("float8_e5m2", 12, 8, "f8E5M2", in_numpy=False),
    ElementType("float8_e5m2fnuz", 13, 8, "f8E5M2FNUZ", in_numpy=False),
    ElementType("float8_e8m0fnu", 14, 8, in_numpy=False),
    ElementType("float6_e2m3fn", 15, 6, in_numpy=False),
    ElementType("float6_e3m2fn", 16, 6, in_numpy=False),
    ElementType("float4_e2m1fn", 17, 4, in_numpy=False),
)
BY_NAME = {row.name: row for row in _ROWS}
BY_ABI_CODE = {row.abi_code: row for row in _ROWS}
BY_MLIR = {row.mlir: row for row in _ROWS if row.mlir}
