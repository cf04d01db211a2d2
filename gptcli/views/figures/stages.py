"""What each stage of the forward pass does, in words that fit this model."""

from gptcli.model.config import Config
from gptcli.views.architecture import activation_name, which_layers


def stories(config: Config) -> dict[str, tuple[str, str]]:
    """A title and an explanation, by the name that the stage has inside a layer."""
    norm = (
        "The vector is divided by its root mean square"
        if config.norm == "rms"
        else "The vector's mean is taken away, and it is divided by its standard deviation"
    ) + (", then each number is rescaled by learned weights." if config.norm_gains else ".")
    sharing = config.heads // config.kv_heads
    shared = f" Each {sharing} heads share it." if sharing > 1 else ""
    turned = (
        "Each pair of numbers is turned by an angle that grows with the token's position (RoPE), "
        "so q·k depends on how far apart two tokens are."
    )
    if not all(config.rope_layers):
        turned += f" This happens in {which_layers(config, config.rope_layers)}."
    width = config.score_width or config.head_width
    scaled = f", divided by √{width:g}" if config.scale_by_width else ""
    scaled += " and by the layer's number from 1" if config.scale_by_depth else ""
    if any(rope and rope.sharpening != 1 for rope in (config.rope, config.local_rope)):
        scaled += ", sharpened by YaRN's factor where it applies"
    scaled += f", then squashed to stay within ±{config.score_cap:g}" if config.score_cap else ""
    scaled += ", plus the head's bias for their distance" if config.distance_buckets else ""
    masked = " Later tokens are masked." if config.causal else ""
    if config.window:
        where = which_layers(config, config.window_layers)
        masked += f" So are all but the last {config.window:,}, in {where}."
    enlarged = f" It is then multiplied by {config.embed_scale:.3g}." * (config.embed_scale != 1)
    capped = f" It is squashed to stay within ±{config.logit_cap:g}." if config.logit_cap else ""
    gated = ", and multiplies the other widened vector by the result" if config.gated else ""
    added = "Attention's output and the MLP's have" if config.parallel else "The MLP's output has"
    return {
        "ids": (
            "Tokens",
            f"The text is cut into pieces, from a vocabulary of {config.vocab_size:,}.",
        ),
        "embed": (
            "Token embedding",
            "The token's id picks a row of the embedding table. It is the same in every sentence."
            + enlarged,
        ),
        "pos_embed": (
            "Position embedding",
            f"A {config.positions} vector for this position. It is added to the token's.",
        ),
        "ln_embed.normalized": ("Norm of the embedding", norm),
        "resid_pre": (
            "Residual stream, entering the layer",
            "The embedding, as the earlier layers left it. Each layer reads it and adds to it.",
        ),
        "ln1.normalized": (f"Norm {'after' if config.post_norm else 'before'} attention", norm),
        "attn.q": ("Query", "The stream times a learned matrix: what this token looks for."),
        "attn.k": ("Key", f"The stream times another matrix: what this token offers.{shared}"),
        "attn.v": ("Value", f"The stream times a third matrix: what this token passes on.{shared}"),
        "attn.rot_q": ("Query, rotated", turned),
        "attn.rot_k": ("Key, rotated", turned),
        "attn.attn_scores": (
            "Attention scores",
            f"The dot product of this token's query with each token's key{scaled}.{masked}",
        ),
        "attn.pattern": (
            "Attention weights",
            "The softmax of the scores: exp(score), divided by the sum of those. They add to 100%.",
        ),
        "attn.z": ("Mixed values", "Each token's value times its attention weight, all added up."),
        "attn_out": (
            "Attention's output",
            f"The mixed values of all {config.heads} heads, side by side, times a learned matrix.",
        ),
        "ln1_post.normalized": ("Norm of attention's output", norm),
        "resid_mid": ("Residual stream, after attention", "Attention's output has been added."),
        "ln2.normalized": (f"Norm {'after' if config.post_norm else 'before'} the MLP", norm),
        "mlp.pre": (
            "MLP: widen",
            f"A learned matrix takes {config.width:,} numbers to {config.mlp_width:,}, one for "
            "each neuron. The MLP works on each token alone.",
        ),
        "mlp.pre_linear": ("MLP: widen again", "A second matrix makes the values to be gated."),
        "mlp.post": (
            "MLP: activate",
            f"The MLP applies {activation_name(config)} to each number{gated}.",
        ),
        "mlp_out": ("MLP: narrow", f"A learned matrix takes it back to {config.width:,} numbers."),
        "ln2_post.normalized": ("Norm of the MLP's output", norm),
        "resid_post": (
            "Residual stream, leaving the layer",
            f"{added} been added. The next layer starts from this.",
        ),
        "ln_final.normalized": ("Final norm, after the last layer", norm),
        "logits": (
            "Logits",
            "The dot product of the normalised stream with each token's row of the output table."
            + capped,
        ),
        "probabilities": (
            "Probabilities",
            "The softmax of the logits over the whole vocabulary, at temperature 1 with no filter.",
        ),
    }
