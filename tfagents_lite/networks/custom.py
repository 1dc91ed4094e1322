"""The user's own torso: a function that builds one, or a Keras model."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core import pictures
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.rows import Rows
from tfagents_lite.core.sets import sets_of
from tfagents_lite.core.spaces import Field, nested
from tfagents_lite.core.types import Tensor
from tfagents_lite.networks import cloning, declared

Shapes = dict[str, tuple[int | None, ...]]  # The number of a set's rows is None.
Feed = Callable[[dict[str, Tensor]], Any]  # From coded fields, by their names, to a model's inputs.
_BUILT: weakref.WeakSet = weakref.WeakSet()  # What users' functions have returned.


class CustomTorso:
    """A user's model, called on coded observations.

    Attributes:
        rows: The set for whose rows the model returns a vector each, if it does so.
    """

    def __init__(self, model: Any, feed: Feed, mask: str = "") -> None:
        self.model, self._feed, self._mask, self.width = model, feed, mask, 0
        self._takes_mask = "mask" in inspect.signature(model.call).parameters
        self.rows: Rows | None = None
        self._penalties: list[Tensor] | None = None

    def __call__(self, coded: dict[str, Tensor], training: bool = False) -> Tensor:
        if self._mask:  # Pooling nothing gives NaN, so an empty set has one row of zeros.
            real = coded[self._mask]
            first = tf.cast(tf.cumsum(tf.ones_like(real), 1) == 1, tf.float32)
            coded = coded | {self._mask: real + first * (1 - tf.reduce_max(real, 1, True))}
        given, more = self._feed(coded), {}
        if self._mask and self._takes_mask and tf.is_tensor(given):
            more = {"mask": coded[self._mask] > 0}
        features = self.model(given, training=training, **more)
        if training:  # Keras clears activity regularization losses at the model's next call.
            self._penalties = self.model.losses
        return features

    def penalties(self) -> list[Tensor]:
        """The regularizers' losses in the latest call that was for training."""
        found, self._penalties = self._penalties, None
        return self.model.losses if found is None else found


class TorsoSource:
    """Gives a torso to each network of an agent.

    If the user passed a model, the first network gets that model and the others get copies.

    Args:
        as_observed: Whether a subclassed model takes a Dict or Tuple as the env gives it, and not
            a flat dict with the export's names.
        trainable: The trainable flags to restore, since a model's config may lack some of them.
        borrowed: Whether the model belongs to another agent, so that all get copies.
    """

    def __init__(
        self,
        network: Any,
        as_observed: bool,
        trainable: Sequence[bool] | None = None,
        borrowed: bool = False,
    ) -> None:
        self._network, self.as_observed = network, as_observed
        self._trainable, self._borrowed = trainable, borrowed
        self.first: Any = None
        self._width, self._unread, self._declared = 0, list[str](), dict[str, str]()
        self._prebuilt: list[tuple[Shapes, Any]] = []  # Built by the function, and not yet used.

    def declared(self, fields: Sequence[Field], blank: Mapping[str, Tensor]) -> dict[str, str]:
        """Returns the fields that the model reads as "ids" or "raw".

        `blank` holds the inputs that the model would otherwise get.
        """
        model, shapes = self._network, _shapes(fields, blank)
        if not isinstance(model, keras.layers.Layer):
            self._prebuilt.append((shapes, model := _built(model, shapes)))
        names = _matched(model.input, fields, shapes) if isinstance(model, keras.Function) else None
        found = declared.readings(model, fields, names)
        unset = (field.name for field in fields if not field.reading)
        self._declared |= {name: found[name] for name in unset if name in found}
        return found

    def _new_model(self, shapes: Shapes) -> Any:
        if self._prebuilt and (first := self._prebuilt.pop(0))[0] == shapes:
            return first[1]
        return _built(self._network, shapes)

    def next(self, fields: Sequence[Field], blank: Mapping[str, Tensor]) -> CustomTorso:
        shapes = _shapes(fields, blank)
        if not isinstance(self._network, keras.layers.Layer):
            torso = self._probe(self._new_model(shapes), fields, blank)
        else:
            torso = self._probe(self._network, fields, blank)
            if self._trainable:
                cloning.set_trainable_flags(torso.model, self._trainable)
            copy = self._probe(cloning.clone(torso.model), fields, blank)
            cloning.copy_weights(copy.model, torso.model)  # Also for the first, to fail early.
            torso = copy if self._borrowed or self.first is not None else torso
        if self.first is None:
            self.first, self._width = torso.model, torso.width
            if isinstance(self.first, keras.Function):
                read = {field.name for field in fields if not field.marks_rows}
                self._unread = sorted(read - {*_matched(self.first.input, fields, shapes)})
        return torso

    def _probe(
        self, model: Any, fields: Sequence[Field], blank: Mapping[str, Tensor]
    ) -> CustomTorso:
        shapes = _shapes(fields, blank)
        sets = sorted((own.rows for own in sets_of(fields)), key=lambda x: x.role != "chosen")
        feed = _feed(model, fields, shapes, self.as_observed)
        torso = CustomTorso(model, feed, sets[0].present if sets else "")
        try:
            features = torso(dict(blank) | _highest_ids(fields, blank))
        except (ValueError, TypeError, LookupError, AttributeError, tf.errors.OpError) as error:
            raise UsageError(
                f"--network cannot read a batch of shape {_shown(shapes)}. It gets float32, with "
                "pictures channels last and categories one-hot, unless --inputs says otherwise. "
                f"Keras says: {error}"
            ) from None
        if not tf.is_tensor(features) or len(features.shape) < 2 or features.shape[0] != 2:
            found = keras.tree.map_structure(lambda x: getattr(x, "shape", x), features)
            raise UsageError(
                "--network's model must give one tensor of features, [batch, size], and for a "
                f"batch of 2 it gave {found}. The agent adds its own heads."
            )
        bounds = [f.shape[0] for f in fields if f.rows and f.rows.root == sets[0].root]
        if sets and len(features.shape) == 3 and features.shape[1] == bounds[0]:
            torso.rows = sets[0]
        elif sets and sets[0].role == "chosen":
            raise UsageError(
                "With --choose, --network's model must give a vector for each row, [batch, rows, "
                f"size], and for a batch of 2 it gave {features.shape}."
            )
        if sets and sets[0].is_ragged:
            _refuse_reading_padding(torso, fields, sets[0], blank)
        torso.width = features.shape[1:].num_elements()
        return torso

    def announce(self, outputs: int) -> None:
        """Logs how the torso reads its inputs, and warns of likely mistakes.

        `outputs` is the number of outputs that the policy has.
        """
        for name, how in self._declared.items():
            log.info("--network gets %s %s.", name, "as ids" if how == "ids" else "unstandardized")
        if self._unread:
            log.warning("--network has no input for %s, so it is ignored.", ", ".join(self._unread))
        if self._width == outputs:
            log.warning(
                "--network ends in %d units, as many as the policy's outputs. It must give "
                "features, to which the agent adds its heads: leave out the last layer.", outputs,
            )  # fmt: skip


def _refuse_reading_padding(
    torso: CustomTorso, fields: Sequence[Field], rows: Rows, blank: Mapping[str, Tensor]
) -> None:
    """Training pads a Sequence to its bound and serving does not, so the two would disagree."""
    real = np.zeros(blank[rows.present].shape, np.float32)
    real[:, 0] = 1
    own = [
        f.name
        for f in fields
        if f.rows == rows and not f.marks_rows and blank[f.name].dtype.is_floating
    ]
    results = []
    for padding in (0.0, 9.0):
        filled = {
            x: blank[x] + np.where(real > 0, 1.0, padding).astype("f")[..., None] for x in own
        }
        features = np.asarray(torso({**blank, **filled, rows.present: tf.constant(real)}), float)
        results.append(features[:, 0] if torso.rows else features)
    if not np.allclose(results[0], results[1], rtol=1e-2, atol=1e-4):
        raise UsageError(
            f"--network's result depends on the padding of {rows.label}. Use its mask, and layers "
            "that obey one, such as GlobalAveragePooling1D or attention. Or return a vector for "
            "each row, which the agent pools."
        )


def _highest_ids(fields: Sequence[Field], blank: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the highest id of each categorical field, to expose an Embedding that is too small.

    Such an Embedding fails on these ids in eager mode, but would silently clip them once compiled.
    """
    found = {}
    for field in fields:
        if field.kind == "category" and (zeros := blank[field.name]).dtype == tf.int64:
            highest = (
                np.add(field.starts, field.sizes).reshape(zeros.shape[1 + bool(field.rows) :]) - 1
            )
            numbered = field.labels and isinstance(field.labels[0], int)
            found[field.name] = zeros + (max(field.labels) if numbered else highest)
    return found


def _shapes(fields: Sequence[Field], blank: Mapping[str, Tensor]) -> Shapes:
    shapes = {field: tuple(blank[field.name].shape[1:]) for field in fields}
    return {f.name: (None, *shape[1:]) if f.rows else shape for f, shape in shapes.items()}


def _key(field: Field) -> tuple[Any, ...]:
    """Returns the path by which a model knows a field. A mask that we add has one by its name."""
    if field.in_info or (field.is_ragged and field.kind == "presence"):
        return (field.name.removeprefix("observation_"),)
    return field.path


def _shown(shapes: Shapes) -> Any:
    return shapes if len(shapes) > 1 else next(iter(shapes.values()))


def _built(make: Callable[..., Any], shapes: Shapes) -> Any:
    parameters = inspect.signature(make).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    try:
        model = make(_shown(shapes)) if required else make()
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(
            f"--network could not be built for the shape {_shown(shapes)}: {error}"
        ) from error
    if not isinstance(model, keras.layers.Layer):
        raise UsageError(f"--network must return a Keras 3 layer or model, not {type(model)}.")
    if model in _BUILT:  # Otherwise a target network, say, would share the trained one's weights.
        raise UsageError(
            "--network must build a new model at each call. To train one that exists, pass itself."
        )
    _BUILT.add(model)
    return model


def _feed(model: Any, fields: Sequence[Field], shapes: Shapes, as_observed: bool) -> Feed:
    if isinstance(model, keras.Function):
        names = _matched(model.input, fields, shapes)
        inputs = list(zip(names, keras.tree.flatten(model.input), strict=True))
        return lambda coded: keras.tree.pack_sequence_as(
            model.input, [_fitted(coded[name], x.shape) for name, x in inputs]
        )
    if as_observed and not isinstance(model, keras.Sequential):
        return lambda coded: nested({_key(field): coded[field.name] for field in fields})
    if len(rows := [field for field in fields if not field.marks_rows]) == 1:
        fields = rows if isinstance(model, keras.Sequential) else fields
    if len(fields) > 1 and as_observed:
        raise UsageError(
            f"The observation has the entries {shapes}, and a Sequential model takes one input. "
            "Use a functional model, with a keras.Input named after each entry."
        )
    shape = declared.input_shape(model)
    return lambda coded: coded if len(fields) > 1 else _fitted(coded[fields[0].name], shape)


def _fitted(x: Tensor, shape: tuple[int | None, ...] | None) -> Tensor:
    """Adapts a batch to a model's input shape, if that is a scalar or a picture of another size."""
    if shape is None or None in shape[1:] or tuple(x.shape[1:]) == shape[1:]:
        return x
    if len(shape) == len(x.shape) == 4 and shape[-1] == x.shape[-1] and x.dtype.is_floating:
        return pictures.shrunk_in_graph(x, -3, shape[1:3], x.shape[1:3])  # type: ignore[arg-type]
    return tf.reshape(x, [-1]) if (shape[1:], tuple(x.shape[1:])) == ((), (1,)) else x


def _matched(inputs: Any, fields: Sequence[Field], shapes: Shapes) -> list[str]:
    """Returns the field for each input of a functional model, by name, else position or shape."""
    keys = {field.name: "_".join(map(str, _key(field))) or field.name for field in fields}
    known = {alias: name for name, key in keys.items() for alias in (name, key)}
    flat = keras.tree.flatten_with_path(inputs)
    asked = ["_".join(map(str, path)) if isinstance(inputs, dict) else x.name for path, x in flat]
    if set(asked) <= known.keys():
        return [known[name] for name in asked]
    if len(flat) == 1 == len(rows := [field.name for field in fields if not field.marks_rows]):
        return rows
    if len(flat) == len(fields) and all(isinstance(k, int) for f in fields for k in f.path):
        return list(keys)
    by_shape = {shape: name for name, shape in shapes.items()}
    wanted = [tuple(x.shape[1:]) for _, x in flat]
    one_each = len(flat) == len(fields) == len(by_shape)
    if one_each and (len(flat) == 1 or set(wanted) == set(by_shape)):
        return [by_shape.get(shape, fields[0].name) for shape in wanted]
    entries = {keys[name]: shape for name, shape in shapes.items()}
    raise UsageError(
        f"--network has the inputs {dict(zip(asked, wanted, strict=True))}, and the observation "
        f"has {entries}. Name each keras.Input after its entry."
    )
