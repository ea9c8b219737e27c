"""The English that `why` knows: words that carry no fact, words that mean the same, and words that contradict."""

FILLER = frozenset(
    """a an the this that these those it its they them their there here i we you he she his her our your my me us
    is are was were be been being am has have had having do does did doing done will would can could may might must
    shall should get gets got gotten make makes made go goes went gone come comes came take takes took taken
    of in on at to for from by with into onto over under about as than then so and or but if when while which who whom
    whose what where why how also just still already now very really actually only some any each every both either
    all such same other own s because since due thus therefore hence per via during within around between
    cause causes caused causing reason led leads result results resulted resulting responsible culprit
    show shows showed shown say says said state states stated report reports reported see sees saw seen
    according seem seems appear appears apparently likely probably currently indeed claim claims up out
    use uses used using set sets given give gives gave contain contains hold holds held keep keeps kept
    happen happens happened occur occurs occurred value number called named project codebase repo repository
    find finds found turn turns turned base based nearly almost roughly approximately""".split()  # noqa: SIM905
)

NEGATIONS = ("not", "no", "never", "none", "without", "cannot", "unable", "nothing")

_SAME = """
    fail failure break broke broken crash error exception traceback die died abort fatal
    pass succeed succeeded success successful ok green complete finish healthy
    increase raise bump grow grew higher enlarge double
    decrease lower reduce shrink shrank cut smaller halve
    add added introduce new create
    remove delete drop erase wipe purge
    enable true active activate
    disable false off inactive deactivate
    allow permit accept
    deny denial refuse reject forbid forbidden block
    start begin began begun launch
    stop halt end kill terminate
    change modify edit update alter switch
    fix repair correct resolve
    deploy deployment release rollout ship
    revert rollback undo
    write wrote written author
    read load
    send sent
    run ran execute
    build built
    timeout timed
    max maximum most limit cap
    min minimum least
    config configuration setting
    database db
    directory folder dir
    function def func method
    memory mem ram
    message msg
    argument arg parameter param
    authentication auth
    production prod
    environment env
    documentation docs
    require requirement need depend dependency
    retry attempt
    warn warning
    second sec s
    minute mins
    millisecond ms
    0 zero
    1 one once
    2 two twice
    3 three
    4 four
    5 five
    6 six
    7 seven
    8 eight
    9 nine
    10 ten
    12 twelve
    20 twenty
    30 thirty
"""
SYNONYMS = {line.split()[0]: line.split() for line in _SAME.strip().splitlines()}
"""By the first word of each group. A regular form is listed only where its stem differs, as that of `added` does."""

_PAIRS = {"fail": "pass", "increase": "decrease", "add": "remove", "enable": "disable", "allow": "deny", "max": "min"}
OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}
