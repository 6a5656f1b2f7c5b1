"""Runs each page's sh, python and yaml blocks in order, in a directory of sample files. Trainings are cut short.

A yaml block is trained on, laid over the directory's run.yaml. A block that cannot run here says why on the line above
it, as `<!-- not run: REASON -->`. Its configs and nodelore's arguments are still checked. One that another test runs
is marked `<!-- run by FILE -->`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

import pytest

import nodelore
from nodelore.cli import app, run
from nodelore.cli.arguments import load_arguments
from nodelore.runs import steps
from nodelore.runs.config_file import load_config
from nodelore.runs.demo import write_demo
from nodelore.runs.yaml_files import dump_yaml, read_yaml
from tests.docs.pages import PAGES, read_blocks
from tests.docs.sample_files import upload_sample_files, write_sample_files

EPOCHS = 3
BUCKET = "s3://lab"
WITH_EXAMPLES = [page for page in PAGES if {block.language for block in read_blocks(page)} & {"sh", "python", "yaml"}]


@pytest.fixture(scope="module")
def sample_project(tmp_path_factory):
    """A directory of sample files, with the runs that pages assume. The pages share one cache."""
    directory, fit_model = tmp_path_factory.mktemp("samples"), steps.fit_model

    def fit_few_epochs(config, *arguments, **keywords):
        train = config.train.model_copy(update={"epochs": EPOCHS})
        return fit_model(config.model_copy(update={"train": train}), *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steps, "fit_model", fit_few_epochs)
        patch.setenv("NODELORE_CACHE", str(cache := tmp_path_factory.mktemp("cache")))
        patch.setenv("NODELORE_DATA", str(directory))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        with chdir(directory):
            write_sample_files()
            assert run(["train", "run.yaml"]) == run(["train", "run.yaml", "model=gcn", "-o", "runs/gcn"]) == 0
            shutil.copytree("runs/papers", "runs/gcniii")
        yield directory, cache


@pytest.fixture
def page_directory(sample_project, tmp_path, monkeypatch):
    monkeypatch.setenv("NODELORE_CACHE", str(sample_project[1]))
    monkeypatch.chdir(shutil.copytree(sample_project[0], tmp_path / "page"))
    monkeypatch.syspath_prepend(Path.cwd())
    return Path.cwd()


def split_lines(code):
    return code.replace("\\\n", "").splitlines()


def run_line(line):
    """nodelore's commands run in this process, which spares importing torch for each."""
    match shlex.split(line, comments=True):
        case ["cd", directory]:
            os.chdir(directory)
        case ["nodelore", *arguments] if not {">", "|", "&&"} & set(arguments):
            assert run(arguments) == 0, line
        case _:
            subprocess.run(["bash", "-c", line], check=True, stdin=subprocess.DEVNULL)


def check_line(line):
    if (words := shlex.split(line, comments=True))[:1] == ["nodelore"]:
        _, parsed, _ = app.parse_args(words[1:], exit_on_error=False)
        parsed.apply_defaults()
        if words[1] in ("train", "featurize", "refresh", "inspect"):
            load_arguments(parsed.arguments["config"], parsed.arguments["options"])


def write_example_config(code):
    config = Path("example.yaml")
    config.write_text(code)
    config.write_text(dump_yaml(read_yaml(Path("run.yaml")) | read_yaml(config)))
    return str(config)


def run_example(language, code, names):
    if language == "sh":
        for line in split_lines(code):
            run_line(line)
    elif language == "yaml":
        assert run(["train", write_example_config(code), "-o", "example"]) == 0, code
    elif language == "python" and ("dgl" not in code or find_spec("dgl")):  # See `make install-dgl`.
        exec(code, names)


def check_example(language, code):
    if language == "sh":
        for line in split_lines(code):
            check_line(line)
    elif language == "yaml":
        load_config(write_example_config(code))
    elif language == "python":
        compile(code, "example", "exec")


def build_assumed_namespace(code):
    """A page that does not import nodelore continues from the README's Python example."""
    if "import nodelore" in code or not re.search(r"\b(graph|features)\b", code):
        return {}
    graph = nodelore.read(nodes="papers.csv", edges="citations.csv", label="topic")
    return {"nodelore": nodelore, "graph": graph, "features": nodelore.featurize(graph)}


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, page_directory, request):
    blocks, bucket = read_blocks(page), BUCKET
    if any(BUCKET in block.code for block in blocks):
        upload_sample_files(bucket := request.getfixturevalue("bucket"))
    if any(block.code.startswith("nodelore init") for block in blocks):
        Path("run.yaml").unlink()
    names = build_assumed_namespace("".join(block.code for block in blocks if block.language == "python"))
    for block in blocks:
        code = block.code.replace(BUCKET, bucket)
        if block.file:
            block.file.write_text(code)
        elif block.mark.startswith("not run"):
            check_example(block.language, code)
        elif not block.mark:
            run_example(block.language, code, names)


def test_the_tutorial_shows_the_demos_config(tmp_path):
    [shown] = (block.code for block in read_blocks("docs/tutorial.md") if block.language == "yaml")
    assert write_demo(tmp_path).read_text().endswith(shown)
