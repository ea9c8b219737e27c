"""Everything that happens in a session, as one stream. Screens, the store and reports all read it.

A `wire_name` or a field, once released, keeps its meaning. A new field needs a default, and if that would be wrong for
stored events, a higher `VERSION` and a step in `record/upgrades.py`.
"""

from ivralo.actors.events.changes import (
    Checked as Checked,
    FilesChanged as FilesChanged,
    Landed as Landed,
    Reached as Reached,
    Submitted as Submitted,
    Undone as Undone,
    WorktreeCut as WorktreeCut,
    WorktreeSettled as WorktreeSettled,
)
from ivralo.actors.events.parts import (
    UNKNOWN_COST as UNKNOWN_COST,
    Attachment as Attachment,
    CallLine as CallLine,
    CallStatus as CallStatus,
    Cost as Cost,
    Effect as Effect,
    Event as Event,
    FileChange as FileChange,
    FileStat as FileStat,
    Instance as Instance,
    Kind as Kind,
    Origin as Origin,
    Passage as Passage,
    Passing as Passing,
    Question as Question,
    QuestionKind as QuestionKind,
    Rule as Rule,
    RuleSource as RuleSource,
    Source as Source,
    Status as Status,
    Summary as Summary,
    Taint as Taint,
    Verdict as Verdict,
)
from ivralo.actors.events.progress import (
    Notice as Notice,
    Preparing as Preparing,
    Printed as Printed,
    Reasoned as Reasoned,
    RequestStarted as RequestStarted,
    Retrying as Retrying,
    Streamed as Streamed,
    Waiting as Waiting,
    WaitKind as WaitKind,
)
from ivralo.actors.events.runs import (
    Approved as Approved,
    Asked as Asked,
    Attempted as Attempted,
    CallEnded as CallEnded,
    CallStarted as CallStarted,
    Closed as Closed,
    Compacted as Compacted,
    Delivered as Delivered,
    Expanded as Expanded,
    Heard as Heard,
    Noted as Noted,
    Oriented as Oriented,
    Planning as Planning,
    Remarked as Remarked,
    Replied as Replied,
    Reported as Reported,
    RequestEnded as RequestEnded,
    Retracted as Retracted,
    RunStarted as RunStarted,
    Settled as Settled,
    Tainted as Tainted,
    TaskStarted as TaskStarted,
    Told as Told,
    TurnEnded as TurnEnded,
)

VERSION = 2
