from nodelore.featurizers.registry import BUILT_IN_FEATURIZERS, load_featurizer_class
from tests.docs.pages import ROOT

PAGE = "docs/featurizers.md"


def test_every_featurizer_and_setting_is_documented():
    page = (ROOT / PAGE).read_text(encoding="utf-8")
    names = {
        *BUILT_IN_FEATURIZERS,
        *(setting for name in BUILT_IN_FEATURIZERS for setting in load_featurizer_class(name).model_fields),
    }
    assert [
        name for name in names if not any(f"{prefix}{name}{suffix}" in page for prefix in "` " for suffix in "`:")
    ] == []
