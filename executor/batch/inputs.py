"""A job's template and image: where they are, and a digest by which a later run notices an edit."""

import contextlib
import functools
import os

from fumehood.executor.batch.jobs import BatchJob
from fumehood.executor.batch.trees import tree_digest
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.images.store import resolve_image


class Inputs:
    """It reads each template and image once. A node reports one that is unusable."""

    def __init__(self, folder: str, default_image: str | None) -> None:
        """Relative paths start from `folder`."""
        self._folder, self._default_image = folder, default_image
        self._of_template = functools.cache(_template_digest)
        self._of_image = functools.cache(_image_digest)

    def completed(self, job: BatchJob) -> BatchJob:
        image = job.image or self._default_image
        if job.findings or not (job.template or image):
            return job
        template = job.template and self._absolute(job.template)
        if image and "://" not in image:
            image = self._absolute(image)
        # The paths stand in for the digests where only a cluster's nodes have the files.
        digests = (
            template and (self._of_template(template) or template),
            image and (self._of_image(image) or image),
        )
        return job._replace(template=template, image=image, input_digests=digests)

    def _absolute(self, path: str) -> str:
        return os.path.join(self._folder, os.path.expanduser(path))


def _template_digest(folder: str) -> str | None:
    with contextlib.suppress(OSError):
        return tree_digest(os.path.realpath(folder))
    return None


def _image_digest(source: str) -> str | None:
    """An image in a registry is known by its name, so that only the nodes pull it."""
    if "://" not in source:
        with contextlib.suppress(ConfigurationError):
            return resolve_image(source).digest
    return None
