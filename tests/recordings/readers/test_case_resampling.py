from stream_tsc.recordings.labeled_windows import label_windows
from stream_tsc.training.windowing import choose_default_window
from tests.support.recording_files import TS_HEADER


def test_unequal_cases_are_interpolated_and_resampled_to_window(read_content):
    recording = read_content(TS_HEADER + "0,?,4:a\n1,2,3,4,5:b\n7,9,NaN,NaN,NaN,NaN:a\n", "set.ts")
    assert choose_default_window(recording) == 5
    data = label_windows(recording, 5, 1, None)
    expected = [[0, 1, 2, 3, 4], [1, 2, 3, 4, 5], [7, 7.5, 8, 8.5, 9]]
    assert (data.windows.to_stack()[:, 0].tolist(), data.label.tolist()) == (expected, [0, 1, 0])
