"""Helpers that modify the members of a saved model file."""

import io
import zipfile

import numpy as np


def rewrite_member(path, name, modify):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = modify(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)


def rewrite_array(path, name, modify):
    def modify_bytes(content):
        buffer = io.BytesIO()
        np.save(buffer, modify(np.load(io.BytesIO(content))))
        return buffer.getvalue()

    rewrite_member(path, f"{name}.npy", modify_bytes)
