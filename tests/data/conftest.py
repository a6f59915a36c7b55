import pytest


@pytest.fixture
def file(tmp_path):
    def write(content, name="rows.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return tmp_path / name

    return write
