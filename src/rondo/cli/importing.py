"""The `import` command."""


def import_checkpoint() -> None:
    raise NotImplementedError
