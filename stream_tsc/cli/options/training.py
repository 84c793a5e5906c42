"""Options of the commands that fit models."""

from typing import Annotated

from typer import Option

WindowOption = Annotated[
    str | None,
    Option(help="Window length: samples, or a duration such as 2.56s. Default: from the data."),
]
HopOption = Annotated[
    str | None, Option(help="Samples or duration between predictions. Default: 1/8 of the window.")
]
FeaturesOption = Annotated[
    int | None, Option(help="Number of random-kernel features. Default: depends on the model kind.")
]
SeedOption = Annotated[int, Option(help="Random seed.")]
DeviceOption = Annotated[
    str | None, Option(help="Neural training device: cpu or cuda. Default: cuda if available.")
]
