"""Makes Orbax commit checkpoints in a local directory as it does in a bucket."""

from orbax.checkpoint._src.path import atomicity, atomicity_defaults

FUNCTIONS = "get_default_temporary_path_class", "get_item_default_temporary_path_class"
USER_DIRECTORIES = "other_run", "eval", "checkpoint_notes", "checkpoint_10_best", "checkpoint_007"


def enable(set_attribute=setattr):
    for name in FUNCTIONS:
        set_attribute(atomicity_defaults, name, lambda *_, **__: atomicity.CommitFileTemporaryPath)


def add_user_directories(run_directory):
    for name in USER_DIRECTORIES:
        (run_directory / name).mkdir()
        (run_directory / name / "data.txt").write_text(name)


def assert_user_directories_remain(run_directory):
    names = [path.read_text() for path in run_directory.glob("*/data.txt")]
    assert sorted(names) == sorted(USER_DIRECTORIES)
