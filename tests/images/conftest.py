from pathlib import Path

import pytest

from fumehood.executor.images.store import store_folder


@pytest.fixture
def store():
    return Path(store_folder())


@pytest.fixture
def saved(tmp_path):
    def save(data, name="image.tar"):
        (tmp_path / name).write_bytes(data)
        return str(tmp_path / name)

    return save
