"""Constants and helpers for tests of the recording readers."""

START_MS = 1_798_884_000_000  # 2027-01-02T10:00:00Z
TS_HEADER = "# note\n@problemName x\n@timeStamps false\n@classLabel true a b\n@data\n"


def get_device_ids(recording):
    return [recording.samples.names[index] for index in recording.samples.device]
