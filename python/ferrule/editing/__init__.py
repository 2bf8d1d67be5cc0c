"""The IR behind checked handles. Users reach these classes through `ferrule.ir`."""
