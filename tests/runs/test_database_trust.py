import shutil
import socket

import pytest

import nodelore
from nodelore.runs.config_file import load_saved_config
from nodelore.runs.refreshing import collect_allowed_names
from nodelore.runs.yaml_files import dump_yaml, read_yaml
from tests.format_1.make import SAVED


def test_loaded_run_connects_only_to_allowed_database(tmp_path):
    directory = shutil.copytree(SAVED / "node", tmp_path / "run")
    with socket.socket() as closed_port:  # It is bound but does not listen, so a connection is refused.
        closed_port.bind(("127.0.0.1", 0))
        url = f"postgresql://me@127.0.0.1:{closed_port.getsockname()[1]}/db"
        settings = read_yaml(directory / "config.yaml")
        next(iter(settings["graphs"].values()))["nodes"] = {"url": url, "query": "SELECT 1"}
        (directory / "config.yaml").write_text(dump_yaml(settings))
        with pytest.raises(nodelore.NodeloreError, match=f'--allow "{url}"'):
            nodelore.load(directory).predict()
        with pytest.raises(nodelore.NodeloreError, match="Cannot run the query"):
            nodelore.load(directory, allow=collect_allowed_names(load_saved_config(directory))).predict()
