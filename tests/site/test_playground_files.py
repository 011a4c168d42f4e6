"""What the playground's build accepts, and when it runs again. The browser tests check what it makes."""

import base64
import hashlib
import json
import shutil

import pytest
from sitetools.playground import BUILT, MANIFEST, files


def test_only_a_package_with_the_pinned_checksum_is_unpacked(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "index.js").write_text("pinned")
    tarball = tmp_path / shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "package")
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()
    package = files.Package("a@1.0.0", integrity, {"a.js": "index.js"})
    files.unpack(package, tarball, tmp_path)
    assert (tmp_path / "a.js").read_text() == "pinned"

    (tmp_path / "package" / "index.js").write_text("changed")
    shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "package")
    with pytest.raises(ValueError, match="not the pinned"):
        files.unpack(package, tarball, tmp_path)
    assert (tmp_path / "a.js").read_text() == "pinned"


def test_the_files_are_made_again_only_when_a_source_changes(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(files, "fetch", offline)
    source = tmp_path / "dynattn_lite" / "exporting" / "graph.py"
    source.parent.mkdir(parents=True)
    source.write_text("before")
    (tmp_path / BUILT).mkdir(parents=True)
    (tmp_path / BUILT / MANIFEST).write_text(json.dumps({"sources": files.hash_of_sources(tmp_path)}))
    files.build(tmp_path)

    source.write_text("after")
    with pytest.raises(ConnectionError):
        files.build(tmp_path)
    assert not (tmp_path / BUILT / MANIFEST).exists()
