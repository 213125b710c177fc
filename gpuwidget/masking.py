"""Keeps only what is known to be harmless of the code, commands and messages that a recording stores.

No list of what secrets look like can be complete, so this module lists what may stay, and puts `***` in place of
the rest. It runs in the user's process and in the sampler, and imports only the standard library.
"""

import keyword
import os
import re
import shlex
import shutil
import tokenize
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

MASK = "***"

_MAGIC_WITH_PYTHON_BODY = re.compile(r"%%(time|timeit|capture|prun|gpurecord)\b")
_SHELL_OR_MAGIC = re.compile(
    r"""(?:[\w., ]+=\s*)?[!%]{1,2}\s*[\w./-]*                 # !aws, %env, files = !ls
      | (?:cd|ls|cat|env|set_env|pip|conda|run)(?=\s+(?!.?=)[\w/~$"'.-])  # IPython runs these without a %
      | (?!(?:return|yield|if|elif|while|assert|not|and|or|else)\b)\w+(?=\s+--?[A-Za-z])  # the ! was forgotten
    """,
    re.VERBOSE,
)
_LAUNCHER = re.compile(
    r"i?python[\d.]*|torchrun|accelerate|deepspeed|srun|mpirun|mpiexec|env|nohup|nice|time|timeout|numactl|taskset"
    r"|uv|poetry|pixi|conda|mamba|micromamba|apptainer|singularity|(ba|da|z)?sh|launch|run|exec"
)
_SCRIPT_OR_SETTINGS = re.compile(r"[\w./~-]+\.(py|ipynb|sh|bash|sbatch|slurm|jl|R|ya?ml|toml|json)")
_SETTING = re.compile(r"([-+]{0,2}[A-Za-z_][\w.-]*)=(?!=*$)(.*)", re.DOTALL)
_NAMES_A_PASSWORD = re.compile(
    r"(pass(word|wd|code|phrase)?|pwd?|pin|otp|secret|(api|access|auth)[_-]?(key|token)|^-*(key|token|auth))$",
    re.IGNORECASE,
)
_NAMES_A_COUNT = re.compile(
    r"(seed|port|steps?|size|len(gth)?|iters?|iterations|samples|tokens|dim)$", re.IGNORECASE
)
_MENTIONS_A_LOGIN = re.compile(
    r"pass(word|wd|code|phrase)|secret|login|auth(?!or)|authoriz|credential|connect(?!ed)|://\S*@|(api|access)_?key"
    r"|(?<![a-z])(pwd?|pin|otp|token|key|sshpass|mysql|psql|curl)(?![a-z])",
    re.IGNORECASE,
)
_PASSED_BY_NAME = re.compile(r"\b\w+=(lambda\b|[A-Za-z_][\w.]*(?=[,)])|os\.(environ\[|getenv\()\W\w+\W[\])])")
"""Such as `token=hf_token` or `token=os.environ["TOKEN"]`, where the secret itself is not in the line."""
_HOLDS_A_SECRET = re.compile(r"(PASS(WORD|WD|PHRASE)?|SECRET|TOKEN|_KEY|_PIN)$")
_PASSWORD_IN_PROSE = re.compile(
    r"""\b((?:pass(?:word|phrase|code)|pin)(?:\ (?:for|of)\ \S+(?=\ (?:is|was)\ ))?\ (?:(?:is|was)\ )?
          |(?:token|secret|key)\ (?:(?:is|was)\ )?(?=['"]|\S*\d))
        (?!(?:for|of|and|or|to|in|on|at|has|not|is|was|required|expired|incorrect|invalid|wrong|authentication
              |prompt|change|must|may|will|write)\b)
        ("[^"]*"|'[^']*'|\S+)""",
    re.VERBOSE | re.IGNORECASE,
)


def mask_code(line: str) -> str:
    """The structure and names of a line of code, without its strings, comments and long numbers.

    Of a shell escape or a magic only the first word stays. Masking twice changes nothing more. A line alone does
    not show whether it lies inside a long string, so use `mask_lines` wherever the lines before it are at hand.

    >>> mask_code('smtp.login("me", password)  # as in the wiki')
    'smtp.login("***", password)'
    >>> mask_code("!aws configure set key abc")
    '!aws ***'
    """
    return " ".join(filter(None, mask_lines(line)))


def mask_lines(source: str) -> Iterator[str]:
    r"""Each line of a file or cell as `mask_code` leaves it, without indentation. It reads only as far as asked.

    A line is empty if nothing of it may stay, as inside a long string or in the body of `%%bash`.

    >>> list(mask_lines("key = load('''\nabc\n''', 3)"))
    ['key = load("***"', '', ', 3)']
    """
    source = re.sub(r"\\+(?=[{}])", "", source)  # the tokenizer would print a warning about f"\{"
    lines = [line.strip() for line in re.split(r"\r\n?|\n", source)]
    start = 0
    while start < len(lines):
        line = lines[start]
        if found := _SHELL_OR_MAGIC.match(line):
            end = start + 1
            foreign_body = line.startswith("%%") and not _MAGIC_WITH_PYTHON_BODY.match(line)
            while end < len(lines) and (foreign_body or lines[end - 1].endswith("\\")):
                end += 1
            first_word = _without_random_words(found[0])
            masked = [first_word if found[0] == line else f"{first_word} {MASK}", *[""] * (end - start - 1)]
        else:
            masked = _mask_statement(lines, start)
        yield from masked
        start += len(masked)


def _mask_statement(lines: list[str], start: int) -> list[str]:
    """The masked lines of the Python statement at `start`.

    Where the text stops being Python, nobody can say what is inside a string, so all further lines are blanked.
    """
    masked = [""]
    previous = None
    after_operand = False
    try:
        for token in _tokens(line + "\n" for line in islice(lines, start, None)):
            masked += [""] * (token.end[0] - len(masked))
            if token.type in (tokenize.NEWLINE, tokenize.ENDMARKER) or (
                not previous and not token.string.strip()
            ):
                return masked[: len(lines) - start]
            if token.type in (tokenize.COMMENT, tokenize.NL):
                continue
            text = token.string
            is_string = token.type == tokenize.STRING
            is_operand = token.type != tokenize.OP and not keyword.iskeyword(text)
            if after_operand and is_operand and not (is_string and previous and previous.type == token.type):
                masked = [MASK]  # two words in a row are prose or a command, so neither is a name
                break
            if text in ("!", "?", "$", "`") or (
                text == "%" and not after_operand and masked[-1][-1:] in "=:;"
            ):
                raise tokenize.TokenError
            if is_string:
                text = f'"{MASK}"'
            elif _is_random(text) or (
                token.type == tokenize.NUMBER and not _is_small_number(text, _assigned_name(masked[-1]))
            ):
                text = MASK
            spaced = previous and previous.end[0] == token.start[0] and previous.end != token.start
            masked[token.start[0] - 1] += " " + text if spaced else text
            after_operand = is_operand and not (previous is None and text in ("match", "case", "type"))
            previous = token
    except (tokenize.TokenError, SyntaxError, ValueError, SystemError):
        row, column = previous.end if previous else (1, 0)
        rest = lines[start + row - 1][column:]
        if rest[:1] in ("'", '"'):  # the word before a stray quote is its prefix, or the end of a long string
            masked[row - 1] = re.sub(r"\w+$", "", masked[row - 1])
        if rest and not rest.lstrip().startswith("#"):
            masked[row - 1] += " " * rest[0].isspace() + MASK
    return (masked + [""] * len(lines))[: len(lines) - start]


def _assigned_name(code: str) -> str:
    """The name that the next value is given to, if the code so far ends as "seed =" does."""
    found = re.search(r"(\w+) ?=$", code)
    return found[1] if found else ""


def without_logins(lines: Iterable[str]) -> Iterator[str]:
    """The lines as they are, except that those which mention a login or a key are masked.

    A hash of a short cell with a weak password in it would let anybody test guesses at that password.

    >>> list(without_logins(['model = load("gpt2")', 'db.connect("me", "abc")']))
    ['model = load("gpt2")', 'db.connect("***", "***")']
    """
    open_brackets = 0
    for line in lines:
        if open_brackets > 0 or _MENTIONS_A_LOGIN.search(_PASSED_BY_NAME.sub("", line)):
            line = mask_code(line)
            open_brackets = max(0, open_brackets + sum(map(line.count, "([{")) - sum(map(line.count, ")]}")))
        yield line


def _tokens(lines: Iterator[str]) -> Iterator[tokenize.TokenInfo]:
    """Python's tokens, alike in every version: an f-string is one token, and what is no token raises."""
    opened: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(lambda: next(lines, "")):
        kind = tokenize.tok_name[token.type]
        # Before Python 3.12, an f-string seems to end at a quote inside its braces.
        ends_early = re.match("(?i)r?fr?['\"]", token.string) and token.string.count(
            "{"
        ) > token.string.count("}")
        if kind == "ERRORTOKEN" or ends_early:
            raise tokenize.TokenError
        if kind.endswith("STRING_START"):
            opened.append(token)
        elif kind.endswith("STRING_END"):
            token = token._replace(type=tokenize.STRING, start=opened.pop().start)
        if not opened:
            yield token


def mask_command(arguments: Sequence[str], *, runs_here: bool = True) -> list[str]:
    """A command's programs, script and flags, and those values that are small numbers, booleans or files.

    Give `runs_here=False` for a command that ran elsewhere or earlier. This machine's files say nothing about it,
    so only the names of scripts and settings stay, which are known by their suffixes.

    >>> mask_command(["python", "train.py", "--lr", "3e-4", "--pwd", "abc", "-pabc"])
    ['python', 'train.py', '--lr', '3e-4', '--pwd', '***', '-p***']
    """
    masked: list[str] = []
    launcher = ""  # the program that is yet to be told what to run, such as srun or python
    for before, word in zip(["", *arguments], arguments, strict=False):
        flag = before if before.startswith("-") and "=" not in before else ""
        name = word.rpartition("/")[2]
        is_plain = re.fullmatch(r"[\w./~+][\w./~+-]*", word) and not _is_random(word)
        if launcher.endswith("sh") and re.fullmatch("-[a-z]*c", flag):
            word, launcher = _mask_shell_script(word, runs_here), ""
        elif "python" in launcher and flag == "-c":
            word, launcher = mask_code(word), ""
        elif launcher and is_plain and (flag in ("-m", "--module") or _SCRIPT_OR_SETTINGS.fullmatch(word)):
            launcher = launcher if word.endswith((".run", ".launch", ".yaml", ".yml")) else ""
        elif is_plain and (not masked or (launcher and _LAUNCHER.fullmatch(name))):
            launcher = name if _LAUNCHER.fullmatch(name) else ""
        elif launcher and is_plain and runs_here and shutil.which(word):
            launcher = ""
        else:
            word = _mask_argument(word, flag, runs_here)
        masked.append(word)
    return masked


def _mask_argument(word: str, flag: str, runs_here: bool) -> str:
    """`flag` is the flag just before the word, whose value the word may be."""
    if re.fullmatch(r"--?|--[A-Za-z][\w.-]*|-[A-Za-z][a-z]?|-[A-Za-z]\d{1,3}", word):
        return _without_random_words(word)
    if re.match("-[A-Za-z]", word):  # as in mysql -pSECRET
        return word[:2] + MASK
    if _is_harmless(word, flag, runs_here):
        return word
    if (setting := _SETTING.fullmatch(word)) and not _is_random(name := setting[1]):
        if _is_harmless(setting[2], name, runs_here):
            return word
        if not flag or name.startswith("--") or name.isupper():  # else it may be a password with = in it
            return f"{name}={MASK}"
    return MASK


def _is_harmless(value: str, name: str, runs_here: bool) -> bool:
    if value.lower() in ("", "true", "false", "yes", "no", "none"):
        return True
    if all(_is_small_number(part, name) for part in value.split(",")):
        return True
    if runs_here and os.path.exists(value):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return True
    return bool(_SCRIPT_OR_SETTINGS.fullmatch(value)) and not _is_random(value)


def _mask_shell_script(script: str, runs_here: bool) -> str:
    """The commands on the first line of a script for `sh -c`. Further lines may be a here-document's text."""
    line, _, further = script.strip().partition("\n")
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    masked: list[str] = []
    command: list[str] = []
    try:
        for word in [*words, ";"]:
            if word in (";", "&&", "||", "|", "&"):
                # As an argument of env, the first word has to be a known program like any other.
                masked += [*mask_command(["env", *command], runs_here=runs_here)[1:], word]
                command = []
            else:
                command.append(word)
    except ValueError:  # a quote is not closed
        return MASK
    return " ".join(masked[:-1] + [MASK] * bool(further))


def command_facts(command: Sequence[str] | None) -> dict[str, Any]:
    """What a recording's `info` stores of a command that is about to run on this machine."""
    return {"command": mask_command(command), "command_masked": True} if command else {"command": None}


def shown_command(info: Mapping[str, Any]) -> list[str] | None:
    """The command in a recording's `info`, fit to show. An older release stored more, which is masked now."""
    command = info.get("command")
    if not command:
        return None
    words = [str(word) for word in command] if isinstance(command, list | tuple) else str(command).split()
    return words if info.get("command_masked") else mask_command(words, runs_here=False)


def mask_message(message: str) -> str:
    """A sentence that may quote another program, with no more of a URL than its host, and no variable's value.

    The word after "password" and the like goes too, and so does the value of any variable such as DB_PASSWORD.

    >>> mask_message("curl: cannot reach https://me:abc@host/hook/123 with TOKEN=abc")
    'curl: cannot reach https://host/*** with TOKEN=***'
    """
    message = re.sub(r"(://)(?:\S*@)?([\w.:-]*)\S*", rf"\1\2/{MASK}", message)
    # The variables that choose devices are exempt, because our own advice quotes them.
    variable = r"\b(?!\w*(?:DEVICE|AFFINITY))[A-Z][A-Z\d_]+=(?!\d{1,4}\b)"
    secret = r"(?i:(?:pass(?:word|wd|code)|(?<![a-z])pin|token|secret|key)[=:] ?|bearer )"
    message = re.sub(rf"""({variable}|{secret})("[^"]*"|'[^']*'|\S+)""", rf"\1{MASK}", message)
    message = _PASSWORD_IN_PROSE.sub(rf"\1{MASK}", message)
    for name, value in os.environ.items():
        if _HOLDS_A_SECRET.search(name) and len(value) > 3 and not value.startswith("/"):
            message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", MASK, message)
    return _without_random_words(message)


def _is_small_number(text: str, name: str) -> bool:
    """Whether a number is one that people choose for a setting. `name` is the setting's, or empty.

    It has at most five digits besides its zeros, or is a power of two. A whole number of four digits or more could
    be a PIN, so that must also be as round as 1500 or 3072, unless its name says that it is a seed, a size or the like.
    """
    number = re.fullmatch(r"[-+]?(\d*)\.?(\d*)([eE][-+]?\d{1,3})?", text.replace("_", ""))
    digits = number[1] + number[2] if number else ""
    if not 0 < len(digits) < 16 or _NAMES_A_PASSWORD.search(name):
        return False
    if re.fullmatch(r"\d{4,}", text) and not _NAMES_A_COUNT.search(name):
        is_round = len(digits.rstrip("0")) <= 2 or f"{int(digits):b}".rstrip("0") in ("1", "11")
        return is_round and digits[0] != "0"
    return len(digits.strip("0")) <= 5 or int(digits).bit_count() == 1


def _without_random_words(text: str) -> str:
    return re.sub(r"[A-Za-z\d]{16,}", lambda found: MASK if _is_random(found[0]) else found[0], text)


def _is_random(text: str) -> bool:
    """Whether a name holds a long run of letters and digits that is not made of words, as a pasted token does."""
    for run in re.findall(r"[A-Za-z\d]{16,}", text):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", run)
        if len(run) < 3.3 * len(words) or max(map(len, words)) > 30 or (run.isupper() and not run.isalpha()):
            return True
    return False
