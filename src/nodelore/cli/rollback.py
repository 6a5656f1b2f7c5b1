"""`nodelore rollback`."""


def roll_back_run(run: str, /) -> None:
    """Restore the version of a run that the last train or refresh replaced. Repeat it to restore an earlier one.

    Args:
        run: The run directory, or its URL.
    """
    from nodelore.pipeline.paths import to_path
    from nodelore.runs.store import open_store

    store = open_store(to_path(run))
    version_id = store.roll_back()
    print(f"Restored version {version_id} of {run}. Earlier versions left: {len(store.list_versions()) - 1}")
