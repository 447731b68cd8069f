"""moto's S3 on loopback, behind a layer that can delay requests or make them fail."""

import logging
import threading
import time
from contextlib import contextmanager

from werkzeug.serving import make_server

CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "test-key-id",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "127.0.0.1",
}


class Server:
    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app, self._one_at_a_time = create_backend_app("s3"), threading.Lock()
        self._server = make_server("127.0.0.1", 0, self, threaded=True)
        self.environment = {
            **CREDENTIALS,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.port}",
        }
        # Given a method and a path: None to serve it, a status to fail with, or seconds to stall.
        self.trouble = lambda method, path: None

    def __call__(self, environ, start_response):
        trouble = self.trouble(environ["REQUEST_METHOD"], environ["PATH_INFO"])
        if isinstance(trouble, str):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(trouble, [("Content-Type", "application/xml")])
            return [b"<Error><AWSAccessKeyId>test-key-id</AWSAccessKeyId></Error>"]
        time.sleep(trouble or 0)
        with self._one_at_a_time:  # S3's conditional writes are atomic, and moto's alone are not
            return list(self._app(environ, start_response))

    def bucket(self, name):
        """Create it, and return obstore's client for it."""
        import boto3
        from obstore.store import S3Store

        url, keys = (
            self.environment["AWS_ENDPOINT_URL"],
            {"access_key_id": "test", "secret_access_key": "test"},
        )
        signed = {f"aws_{name}": value for name, value in keys.items()}
        boto3.client("s3", "us-east-1", endpoint_url=url, **signed).create_bucket(Bucket=name)
        return S3Store(
            name, endpoint=url, region="us-east-1", client_options={"allow_http": True}, **keys
        )


@contextmanager
def serving():
    server = Server()
    threading.Thread(target=server._server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server._server.shutdown()
