import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("pipeline", "featurizers", "gnn", "flows")

USERS_SCRIPT = """
import flows, pipeline
import nodelore.flows.jobs
from nodelore.cli import run

assert run(["train", "run.yaml"]) == 0
print(flows.OWNER, pipeline.OWNER, nodelore.flows.jobs.__file__)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", output_directory], cwd=ROOT, check=True
    )
    return next(output_directory.glob("*.whl"))


def test_the_wheel_holds_every_source_file_under_nodelore(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = [path for name in PACKAGES for path in (ROOT / name).rglob("*") if "__pycache__" not in path.parts]
    assert {f"nodelore/{path.relative_to(ROOT).as_posix()}" for path in sources if path.is_file()} < shipped
    assert {"nodelore/cli/__init__.py", "nodelore/runs/run.py", "nodelore/py.typed"} < shipped
    assert all(name.startswith("nodelore/") for name in shipped)


def test_an_install_works_beside_user_modules_named_flows_and_pipeline(wheel, project, tmp_path):
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel]
    subprocess.run(install, check=True)
    # The dependencies come from this environment. Its .pth files are not processed, so the checkout is not visible.
    [packages] = environment.glob("lib/python*/site-packages")
    (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))

    (project / "flows").mkdir()
    (project / "flows" / "__init__.py").write_text("OWNER = 'user'")
    (project / "pipeline.py").write_text("OWNER = 'user'")
    last_line = subprocess.check_output([python, "-E", "-c", USERS_SCRIPT], text=True).splitlines()[-1]
    assert last_line == f"user user {packages / 'nodelore' / 'flows' / 'jobs.py'}"
    assert "gcniii" in subprocess.check_output([environment / "bin" / "nodelore", "list", "models"], text=True)
