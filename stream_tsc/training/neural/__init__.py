"""Neural networks, trained in PyTorch and saved as ONNX. No other package may import PyTorch.

Each module in `architectures` defines a `NetworkTrainer`, whose `fit` method is listed in
`stream_tsc.models.registry`.
"""

from importlib.util import find_spec

from stream_tsc.errors import InputError

if not (find_spec("torch") and find_spec("onnxscript")):
    raise InputError(
        "training a network needs PyTorch and onnxscript, which the extra 'train' installs: "
        'run pip install ".[train]" in a clone of stream-tsc'
    )
