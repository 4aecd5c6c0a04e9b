"""A job that Ray's actors can import, and whose process dies on one file."""

import os


class CrashingJob:
    cost_per_image = 1

    def process(self, manifest, file):
        yield
        if file.path.name == "crash":
            os._exit(1)
        return {"path": str(file.path)}

    def extend_executor(self, execute, model, core_count):
        return execute
