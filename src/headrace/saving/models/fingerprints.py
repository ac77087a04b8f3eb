"""fingerprint.pb: hashes that tell one SavedModel from another."""

from __future__ import annotations

import dataclasses

from headrace.formats.protos import Message, message_class

FingerprintDef = message_class("saved_model", "FingerprintDef")


@dataclasses.dataclass
class Fingerprint:
    """Hashes of a model's whole graph file, and of its graph, signatures, objects and variables."""

    saved_model_checksum: int | None = None
    graph_def_program_hash: int | None = None
    signature_def_hash: int | None = None
    saved_object_graph_hash: int | None = None
    checkpoint_hash: int | None = None
    version: int | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def from_proto(cls, proto: Message) -> Fingerprint:
        """The values of a FingerprintDef."""
        return cls(*[getattr(proto, field.name) for field in dataclasses.fields(cls)])

    def singleprint(self) -> str:
        """One string that stands for the graph, signatures, objects and variables together."""
        return "/".join(map(str, dataclasses.astuple(self)[1:5]))


def _hash(*parts: bytes | Message) -> int:
    from farmhash import fingerprint64

    data = (p if isinstance(p, bytes) else p.SerializeToString(deterministic=True) for p in parts)
    return fingerprint64(b"".join(data))


def of(data: bytes, meta: Message, index: bytes) -> bytes:
    """The file, given the bytes of saved_model.pb, its meta graph, and the variables' index."""
    return FingerprintDef(
        saved_model_checksum=_hash(data),
        graph_def_program_hash=_hash(meta.graph_def),
        signature_def_hash=_hash(*(meta.signature_def[key] for key in sorted(meta.signature_def))),
        saved_object_graph_hash=_hash(meta.object_graph_def),
        checkpoint_hash=_hash(index),
        version={"producer": 1},
    ).SerializeToString()


def check(data: bytes, file: bytes) -> None:
    """Raises ValueError unless `data` is the saved_model.pb that this fingerprint.pb is of."""
    if not file.startswith(FingerprintDef(saved_model_checksum=_hash(data)).SerializeToString()):
        raise ValueError(
            "it does not match fingerprint.pb. If it was edited on purpose, remove that file."
        )
