import subprocess
import sys

import pytest

from nodelore.featurizers.registry import BUILT_IN_FEATURIZERS, load_featurizer_class


@pytest.mark.parametrize("name", BUILT_IN_FEATURIZERS)
def test_registered_name_equals_the_class_type(name):
    assert load_featurizer_class(name).model_fields["type"].default == name


def test_registry_imports_no_built_in_featurizer():
    command = [sys.executable, "-c", "import sys, nodelore.featurizers.registry; print(*sys.modules)"]
    imported_modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert imported_modules.isdisjoint(path.partition(":")[0] for path in BUILT_IN_FEATURIZERS.values())
