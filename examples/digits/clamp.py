"""Gives every ReLU a ceiling, so that one wild value cannot swamp a model's answer."""

from ferrule import ir, transform


@transform.function_pass
class ClampRelu:
    def __init__(self, ceiling: float) -> None:
        self.ceiling = ceiling

    def transform_function(self, function: ir.Function, module: ir.Module, context: object) -> None:
        for relu in function.walk("arith.maximumf"):
            if all(operand.constant != 0 for operand in relu.operands):
                continue
            builder = ir.Builder(after=relu)
            ceiling = builder.constant(self.ceiling, relu.result.type)
            clamped = builder.create("arith.minimumf", [relu, ceiling])
            relu.result.replace_uses_with(clamped)


passes = [ClampRelu(4.0).before("fuse-epilogues")]
