"""What the kernel's answers mean, for someone who meets them for the first time."""

from fumehood.language import N_

MEANINGS = {
    "EROFS": N_("Read-only file system. The sandbox shows the place, but forbids changes."),
    "ENOENT": N_("No such file. The sandbox does not show that place at all."),
    "EACCES": N_("Permission denied. The place is there, but may not be used in that way."),
    "EPERM": N_("Operation not permitted. The sandbox forbids that action."),
    "ECONNREFUSED": N_(
        "Connection refused. The host's servers cannot be reached from the sandbox."
    ),
    "EFBIG": N_("File too large. The file reached the limit on its size."),
}
