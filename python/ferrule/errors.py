"""The exceptions that Ferrule raises."""


class Error(Exception):
    """The base of everything Ferrule raises. Its text is fit to show to a user."""


class CompileError(Error):
    """The model cannot be read or compiled, or an option is invalid."""


class BudgetError(CompileError):
    """The compiled model needs more flash or arena than was allowed."""


class ToolchainError(Error):
    """A C compiler or an emulator is missing, or does not work."""


class FolderError(Error):
    """An output folder cannot be written, or holds files that are not ours to replace."""


class LoadError(Error):
    """A compiled model cannot be loaded on this machine, or its files do not belong together."""


class InputError(Error):
    """The tensors given to a model are unreadable, or of the wrong number, type or shape."""


class RunError(Error):
    """A model failed while it ran."""


class IRError(Error, ValueError):
    """IR is invalid or unlike what was expected, or an edit or a pass cannot be applied to it."""


class StaleHandleError(IRError):
    """An operation, block, value or module was used after it had gone."""


class RunTimeoutError(RunError, TimeoutError):
    """A model on the service did not finish in time."""


class ExpiredError(Error):
    """An array in the service's shared memory was used after its lifetime."""


class InternalError(Error):
    """A bug in Ferrule: no model or option should cause this."""
