"""Helpers for asserting on device alarms."""


def summarize_alarms(alarms):
    return [(alarm.kind, alarm.channel, alarm.state) for alarm in alarms]
