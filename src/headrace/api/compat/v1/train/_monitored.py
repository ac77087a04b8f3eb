"""Sessions that initialise or restore their variables, and call hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self

import headrace as tf
from headrace.api.compat.v1 import _variables
from headrace.api.compat.v1.train._hooks import (
    CheckpointSaverHook,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
)
from headrace.core.errors import OutOfRangeError
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys
from headrace.saving.checkpoint_state import get_checkpoint_state
from headrace.saving.saver import Saver
from headrace.tracing.session import Session

__all__ = [
    "ChiefSessionCreator",
    "MonitoredSession",
    "MonitoredTrainingSession",
    "Scaffold",
    "SessionCreator",
    "SingularMonitoredSession",
]

_UNSET: Any = object()


class Scaffold:
    """The operations that make a model ready. Any that is not given is found or made."""

    def __init__(
        self,
        init_op: Any = None,
        init_feed_dict: Any = None,
        init_fn: Callable[[Scaffold, Session], Any] | None = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        local_init_op: Any = None,
        summary_op: Any = None,
        saver: Saver | None = None,
        copy_from_scaffold: Scaffold | None = None,
        local_init_feed_dict: Any = None,
    ) -> None:
        self.init_op, self.init_feed_dict, self._init_fn = init_op, init_feed_dict, init_fn
        self.ready_op, self.ready_for_local_init_op = ready_op, ready_for_local_init_op
        self.local_init_op, self.local_init_feed_dict = local_init_op, local_init_feed_dict
        self.summary_op, self.saver = summary_op, saver
        for name, value in vars(copy_from_scaffold).items() if copy_from_scaffold else ():
            if getattr(self, name) is None:
                setattr(self, name, value)

    @property
    def init_fn(self) -> Callable[[Session], Any] | None:
        function = self._init_fn
        return None if function is None else lambda session: function(self, session)

    def finalize(self) -> Self:
        """Fills in what is missing, and makes the graph read-only."""
        defaults: list[tuple[str, str, Callable[[], Any]]] = [
            ("init_op", GraphKeys.INIT_OP, _variables.global_variables_initializer),
            ("ready_op", "ready_op", _variables.report_uninitialized_variables),
            ("local_init_op", "local_init_op", self.default_local_init_op),
            ("saver", GraphKeys.SAVERS, lambda: Saver(allow_empty=True)),
        ]
        for name, key, make in defaults:
            if getattr(self, name) is None:
                setattr(self, name, self.get_or_default(name, key, make))
        assert self.saver is not None
        self.saver.build()
        default_graph().finalize()
        return self

    @staticmethod
    def get_or_default(arg_name: str, collection_key: str, default_constructor: Any) -> Any:
        """The one member of a collection, which is made if there is none."""
        members = default_graph().get_collection_ref(collection_key)
        if len(members) > 1:
            raise RuntimeError(f"There are several in {collection_key!r}, so give {arg_name}.")
        if not members and (made := default_constructor()) is not None:
            members.append(made)
        return members[0] if members else None

    @staticmethod
    def default_local_init_op() -> Any:
        """Initialises the local variables and the tables."""
        return tf.group(_variables.local_variables_initializer(), _variables.tables_initializer())


class SessionCreator:
    """The base of the factories of sessions."""

    def create_session(self) -> Session:
        raise NotImplementedError(f"{type(self).__name__} must define create_session.")


class ChiefSessionCreator(SessionCreator):
    """Makes a session whose variables are restored if there is a checkpoint, else initialised."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: str | None = None,
        checkpoint_filename_with_path: str | None = None,
    ) -> None:
        if checkpoint_dir and checkpoint_filename_with_path:
            raise ValueError("Give either checkpoint_dir or checkpoint_filename_with_path.")
        self._scaffold, self._master, self._config = scaffold or Scaffold(), master, config
        self._directory, self._path = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Session:
        scaffold, session = self._scaffold.finalize(), Session(self._master, config=self._config)
        assert scaffold.saver is not None
        if self._path:
            scaffold.saver.restore(session, self._path)
        elif self._directory and (state := get_checkpoint_state(self._directory)):
            scaffold.saver.restore(session, state.model_checkpoint_path)
            scaffold.saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
        else:
            session.run(scaffold.init_op, scaffold.init_feed_dict)
            if scaffold.init_fn is not None:
                scaffold.init_fn(session)
        _check_ready(session, scaffold.ready_for_local_init_op)
        session.run(scaffold.local_init_op, scaffold.local_init_feed_dict)
        _check_ready(session, scaffold.ready_op)
        return session


def _check_ready(session: Session, report: Any) -> None:
    if report is not None and (names := session.run(report)) is not None and len(names):
        raise RuntimeError(f"These variables have no value: {b', '.join(names).decode()}.")


class MonitoredSession:
    """A session that calls hooks. In a `with` block, running out of input ends it quietly."""

    def __init__(
        self,
        session_creator: SessionCreator | None = None,
        hooks: Iterable[SessionRunHook] | None = None,
        stop_grace_period_secs: float = 120,
    ) -> None:
        self._hooks, self._grace = list(hooks or ()), stop_grace_period_secs
        self.graph, self._was_finalized = default_graph(), default_graph().finalized
        for hook in self._hooks:
            hook.begin()
        self._session = (session_creator or ChiefSessionCreator()).create_session()
        self._coordinator, self._closed = tf.train.Coordinator(), False
        for hook in self._hooks:
            hook.after_create_session(self._session, self._coordinator)

    def should_stop(self) -> bool:
        return self._closed or self._coordinator.should_stop()

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """Runs the fetches together with what the hooks ask for."""
        if self.should_stop():
            raise RuntimeError("The session has been asked to stop, so it cannot run.")
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict), self._session)
        wanted, feeds = {-1: fetches}, dict(feed_dict or {})
        for position, hook in enumerate(self._hooks):
            request = hook.before_run(context) or SessionRunArgs(None)
            if request.fetches is not None:
                wanted[position] = request.fetches
            if twice := feeds.keys() & (request.feed_dict or {}).keys():
                raise RuntimeError(f"{hook!r} feeds what is fed already: {twice}.")
            feeds |= request.feed_dict or {}
            options = request.options or options
        results = self._session.run(wanted, feeds, options, run_metadata)
        for position, hook in enumerate(self._hooks):
            hook.after_run(context, SessionRunValues(results.get(position), options, run_metadata))
        if context.stop_requested:
            self._coordinator.request_stop()
        return results[-1]

    def close(self) -> None:
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *details: object) -> bool:
        clean = kind is None or issubclass(kind, OutOfRangeError | StopIteration)
        if self._closed:
            raise RuntimeError("The session is closed already.")
        try:
            for hook in self._hooks if clean else ():
                hook.end(self._session)
        finally:
            self._closed, self.graph.finalized = True, self._was_finalized
            self._coordinator.request_stop()
            self._coordinator.join(None, self._grace, ignore_live_threads=True)
            self._session.close()
        return clean


class SingularMonitoredSession(MonitoredSession):
    """A MonitoredSession that takes the arguments of a ChiefSessionCreator."""

    def __init__(
        self,
        hooks: Iterable[SessionRunHook] | None = None,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: str | None = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: str | None = None,
    ) -> None:
        sources = checkpoint_dir, checkpoint_filename_with_path
        creator = ChiefSessionCreator(scaffold, master, config, *sources)
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Session:
        return self._session


def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: str | None = None,
    scaffold: Scaffold | None = None,
    hooks: Iterable[SessionRunHook] | None = None,
    chief_only_hooks: Iterable[SessionRunHook] | None = None,
    save_checkpoint_secs: float | None = _UNSET,
    save_summaries_steps: int | None = None,
    save_summaries_secs: float | None = None,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = None,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: int | None = None,
    summary_dir: str | None = None,
    save_graph_def: bool = True,
) -> MonitoredSession:
    """A session that resumes from `checkpoint_dir` and saves there, by default every ten minutes.

    It writes no summaries.
    """
    if not is_chief:
        raise NotImplementedError("A session that waits for a chief is not implemented.")
    if save_summaries_steps or save_summaries_secs or log_step_count_steps or summary_dir:
        raise NotImplementedError("Summaries from a MonitoredTrainingSession are not implemented.")
    scaffold, all_hooks = scaffold or Scaffold(), list(chief_only_hooks or ())
    if save_checkpoint_secs is _UNSET:
        save_checkpoint_secs = None if save_checkpoint_steps is not None else 600
    if checkpoint_dir and (save_checkpoint_secs or save_checkpoint_steps):
        period = save_checkpoint_secs or None, save_checkpoint_steps or None
        all_hooks.append(
            CheckpointSaverHook(
                checkpoint_dir, *period, scaffold=scaffold, save_graph_def=save_graph_def
            )
        )
    creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(creator, [*all_hooks, *(hooks or ())], stop_grace_period_secs)
