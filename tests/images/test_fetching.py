"""With the real skopeo and buildah, and a registry of the test's own on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from archives import MANIFEST, Layout, file, system, tar

from fumehood import ConfigurationError
from fumehood.executor.images.fetching import loopback_registries
from fumehood.executor.images.store import resolve_image, stored_images
from support import need, write

pytestmark = pytest.mark.bubblewrap("an image is unpacked in namespaces")


@pytest.fixture
def registry(tmp_path):
    """Serves one image as `tiny:1`. Gives its address, and the paths that were asked for."""
    layout, asked = Layout(tmp_path / "served"), []
    top = layout.image(tar(*system()), tar(file("base", "pulled")), Env=["PATH=/bin"])["digest"]

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            name = top if self.path == "/v2/tiny/manifests/1" else self.path.rpartition("/")[2]
            is_known = layout.file_of(name).is_file()
            body = layout.file_of(name).read_bytes() if is_known else b"{}"
            self.send_response(200 if is_known or self.path == "/v2/" else 404)
            self.send_header("Content-Type", MANIFEST)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_an_image_is_pulled_once(registry, store, monkeypatch):
    need("skopeo")
    address, asked = registry
    with pytest.raises(ConfigurationError, match="skopeo failed"):
        resolve_image(f"docker://{address}/tiny:none")
    with monkeypatch.context() as limited:
        limited.setenv("FUMEHOOD_IMAGE_SIZE", "10KiB")
        with pytest.raises(ConfigurationError, match="larger than the limit"):
            resolve_image(f"docker://{address}/tiny:1")
    assert stored_images() == os.listdir(store / "work") == []
    image = resolve_image(f"docker://{address}/tiny:1")
    assert (Path(image.root, "base").read_text(), image.env) == ("pulled", {"PATH": "/bin"})
    asked.clear()
    assert resolve_image(f"docker://{address}/tiny:1") == image
    assert asked == []


@pytest.mark.usefixtures("buildah")
def test_a_dockerfile_is_built_again_only_if_its_inputs_change(registry, tmp_path):
    steps = ["ENV A=1", "WORKDIR /app", "COPY data .", "RUN cat /base data >made", "USER ann"]
    write(tmp_path / "task/Dockerfile", "\n".join([f"FROM {registry[0]}/tiny:1", *steps]))
    write(tmp_path / "task/data", " one")
    image = resolve_image(source := str(tmp_path / "task/Dockerfile"))
    assert Path(image.root, "app/made").read_text() == "pulled one"
    assert (image.env["A"], image.workdir, image.user) == ("1", "/app", "ann")
    write(tmp_path / "task/logs/unused", "1")
    assert resolve_image(source) == image
    write(tmp_path / "task/data", " two")
    assert Path(resolve_image(source).root, "app/made").read_text() == "pulled two"
    write(tmp_path / "task/more/recipe", f"FROM {registry[0]}/tiny:1\nRUN echo no $((6*7)); exit 3")
    with pytest.raises(ConfigurationError, match=r"(?s)buildah failed.*no 42"):
        resolve_image(f"{tmp_path}/task:more/recipe")


def test_only_a_registry_on_loopback_goes_without_a_certificate():
    local = ["127.0.0.1:5000", "[::1]:80", "localhost"]
    others = ["127.0.0.1.example", "my.localhost", "x127.0.0.1", "1.2", "localhost:1@example"]
    assert loopback_registries(" ".join(f"{host}/name" for host in local + others)) == local
