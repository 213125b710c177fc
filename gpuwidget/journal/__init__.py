"""The journal, where all that measures meets all that shows: its lines, its writer and its readers.

docs/format.md describes the lines. The JSON object of an `e` line has one of these names under `event`, and the
fields that follow it in brackets:

- `journal` (`version`, `columns`): The header; always the first line.
- `writer` (`host`, `channel`): Where the writing process runs, and the name of its local socket, through which the
  program's processes and a panel reach it.
- `options`: Sampling starts again with other options. No device is chosen until it is named again.
- `info` (the keys of `RunInfo`, with `label` and `tags`): Facts about the run. Several such events add up.
- `hello` (`protocol`, `columns`): A sampler has started. Its node's devices and notices are void until it names
  them again.
- `device` (the fields of the Parquet file's metadata, with `chosen`, `key` and `further_ordinals`): A device that
  is not chosen was sampled only for the panel, and `load` leaves it out. `key` stands for a UUID that was unknown
  at first. `further_ordinals` number its other AMD partitions or Intel tiles.
- `gone` (`device`): It no longer exists.
- `metrics` (`device`, `names`, `scope`, `source`, `reason`, `code`, `remedy`): Where these metrics come from; with
  a reason, why they are missing, also as a `code`, and what to do.
- `problem` (`device`, `message`, `code`): The whole device is unreadable (`lost`, `hung`, `crashing`, `failing`,
  `asleep` or `no_sampler`); a null message ends that.
- `processes` (`device`, `list`): Every process on it as `[pid, name, memory, mine, busy]`; null if unknown.
- `notice` (`key`, `message`, `absent`): A standing message, which null withdraws. `absent` marks a vendor's
  hardware as simply not there.
- `unmatched` (`entry`, `found`): An entry of the `devices` option names nothing on this node; `found` says whether
  any driver answered.
- `ready` (`drivers`): The node has named all its devices.
- `sampling`: Sampling has begun. This is elapsed zero, and all that comes before it is stamped zero. If a cell
  runs before that, a local panel's journal counts instead from the moment the panel was asked for.
- `stalled`: No sampler could start; they are being tried again.
- `clock` (`zero`): From here on, Unix time is `zero` plus elapsed.
- `begin` (`id`, `name`, `kind`, `parent`, `edge`; for a cell `execution_count`, `source_hash`, `text`): A span
  begins. `edge` asks for an extra sample at each of its ends.
- `finish` (`id`, `error`): It ends. A span without a `finish` lasts to the end of the run.
- `spans` (`name`, `parent`, `ago`): Many short spans of one name. `ago` has the start and end of each, in
  microseconds before the line's time.
- `work` (`dt`, `node`, `pid`, `unit`, `amount`, `waiting`, `source`, `total`, `whole_run`, `rank`, `phase`,
  `workers`): A row of `work`.
- `stacks` (`dt`, `node`, `pid`, `where`, `inside`, `activity`, `seconds`, `rank`, `phase`, `text`, `parent`): A row
  of `stacks`.
- `allocator` (`node`, `pid`, `framework`, `ordinal`, `allocated_peak`, `reserved_peak`, `reserved`): A row of
  `allocator`.
- `exception` (`type`): It ended a process of the run. The first of those in the run's last minute becomes
  `exception` in `info`.
- `end` (`interrupted`, `reason`): Without it the run is interrupted, or still going.

Samplers send the same lines through their pipes, stamped with their own monotonic clock. A few more lines steer
them (beats, exit statuses, orders); those never reach the journal.
"""
