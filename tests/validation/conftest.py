import numpy as np
import pytest

from stream_tsc.core.batches import SampleBatch
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.models.model import load
from stream_tsc.validation.report import ValidationReport
from stream_tsc.validation.timing_checks import check_samples
from tests.support.validation_data import CHANNELS, train_wearable_model


@pytest.fixture(scope="package")
def check_table(tmp_path_factory):
    model = load(train_wearable_model(tmp_path_factory.mktemp("check")))

    def check_table_samples(table, partial=False, **rules):
        time, values = table["time"].dt.epoch("us"), table[CHANNELS].to_numpy(order="c")
        samples = SampleBatch(["a"], np.zeros(len(table), int), np.array(time), values.astype("f4"))
        report = ValidationReport()
        check_samples(report, model, samples, TimingRules(**rules), partial)
        return report

    return check_table_samples
