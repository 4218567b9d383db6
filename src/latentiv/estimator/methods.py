"""The methods that settings can name. Each is imported when it is first used."""

from pkgutil import resolve_name

from latentiv.encoders.base import EncoderMethod
from latentiv.errors import InputError, nearest
from latentiv.stages.outcome import SecondStageMethod

ENCODERS = {
    "auto": "latentiv.encoders.default.auto:Auto",
    "linear": "latentiv.encoders.linear:Linear",
    "identity": "latentiv.encoders.identity:Identity",
    "infonce": "latentiv.encoders.contrastive:InfoNCE",
    "auxiliary": "latentiv.encoders.contrastive:Auxiliary",
    "mmr": "latentiv.encoders.mmr:MMR",
    "autoencoder": "latentiv.encoders.autoencoder:Autoencoder",
    "vae": "latentiv.encoders.autoencoder:VAE",
}
SECOND_STAGES = {
    "auto": "latentiv.stages.auto:AutoStage",
    "linear": "latentiv.stages.linear:LinearStage",
    "additive_mlp": "latentiv.stages.neural:AdditiveMLP",
    "2sls": "latentiv.stages.two_stage:Nonlinear2SLS",
    "plugin_2sls": "latentiv.stages.two_stage:PlugIn2SLS",
    "naive": "latentiv.stages.neural:Naive",
}


def encoder_method(choice: str | EncoderMethod) -> EncoderMethod:
    return _named(choice, ENCODERS, "encoder")() if isinstance(choice, str) else choice


def second_stage_method(choice: str | SecondStageMethod) -> SecondStageMethod:
    return _named(choice, SECOND_STAGES, "second_stage")() if isinstance(choice, str) else choice


def _named(name: str, known: dict[str, str], setting: str) -> type:
    if name not in known:
        raise InputError(
            f"Unknown {setting} {name!r}.{nearest(name, known)} Choose from {', '.join(known)}."
        )
    return resolve_name(known[name])
