"""A real S3 server on loopback. Import `s3` and `s3_server` into a test module to use them."""

import logging
import secrets
import urllib.request

import pytest


@pytest.fixture(scope="module")
def s3_server():
    """The server's address. Clients find it, and dummy keys, in the environment, which child
    processes inherit, so they ask no other host for anything."""
    import s3fs
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_SESSION_TOKEN": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "none",
            "AWS_SHARED_CREDENTIALS_FILE": "none",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        address = "http://{}:{}".format(*server.get_host_and_port())
        for name in "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3":
            patch.setenv(name, address)
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield address
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.stop()


@pytest.fixture
def s3(s3_server):
    """The URL of a new, empty bucket."""
    bucket = f"bucket-{secrets.token_hex(4)}"
    request = urllib.request.Request(f"{s3_server}/{bucket}", method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    return f"s3://{bucket}"
