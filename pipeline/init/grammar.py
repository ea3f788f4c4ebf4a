"""The phrases of the synthetic sample: a gazetteer of a made-up country, and travellers' questions about it.

`{slot}` stands for one of that slot's phrases, or for a name that is invented once for each document. The sample's
locks pin every byte that comes of these, so any edit here means new data, tokenizers and locks.
"""


def _options(text: str) -> list[str]:
    return [option.strip() for line in text.strip().splitlines() for option in line.split("|")]


# A name is two syllables and an ending. Names are what fills a vocabulary of 12,288 pieces.
SYLLABLES = [
    onset + vowel
    for onset in "b br c cl d dr fl gl l m r s st t th tr v w z".split()
    for vowel in "a e i o u al en or".split()
]
ENDINGS = {
    "town": "ton by ford wick stead mouth ham bury".split(),
    "village": "ley cote thorpe worth".split(),
    "river": "n ne ra th".split(),
    "hills": "dor mark ric".split(),
    "plant": "wort berry leaf root".split(),
    "bird": "finch wing tail".split(),
}

PHRASES = {
    slot: _options(text)
    for slot, text in {
        "count": "two|three|four|five|six|seven|eight|nine|ten|twelve|twenty|forty",
        "season": "spring|summer|autumn|winter",
        "month": "January|February|March|April|May|June|July|August|September|October|November|December",
        "day": "Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday",
        "time": "at dawn|at noon|at dusk|after dark|in the morning|in the afternoon|in the evening",
        "side": "north|south|east|west",
        "colour": "red|white|yellow|blue|grey|brown|black|green|purple|golden",
        "look": "small|quiet|busy|narrow|wide|steep|famous|plain|remote|crowded|pleasant|windy",
        "material": "stone|brick|oak|slate|iron|granite|timber|clay",
        "building": "bridge|mill|tower|library|school|harbour|chapel|station|theatre|granary|lighthouse|museum",
        "goods": "wool|salt|paper|glass|cheese|honey|copper|linen|barley|pottery|rope|leather|cider|candles",
        "workers": "farmers|weavers|sailors|miners|bakers|potters|shepherds|traders|masons|printers",
        "animals": "otters|deer|foxes|goats|hares|herons|owls|trout|bees|wild horses",
        "land": "meadows|marshes|forests|orchards|cliffs|valleys|fields|moors|lakes|dunes",
        "weather": "mild|wet|dry|cold|warm|stormy|foggy|bright",
        "mishap": "a fire|a flood|a storm|a landslide|a hard winter|a long drought",
        "food": "soup|bread|pie|stew|tea|jam|porridge|cake",
        "vehicle": "train|ferry|bus|cart|boat|bicycle",
        "year": "1{digit}{digit}{digit}",
        "digit": "1|2|3|4|5|6|7|8|9",
        "place": """
            {town} is a {look} town on the {river}, {count} miles {side} of {village}.
            {town} lies where the {river} leaves the {hills} Hills, among {land} and {land}.
            The {look} town of {town} stands on the {side} bank of the {river}, not far from {village}.
            """,
        "history": """
            The first {building} in {town} was built of {material} in {year}.
            In {year}, {mishap} destroyed the {building}, and the {workers} moved to {village}.
            For {count} generations, {workers} from {village} sold their {goods} in {town}.
            The town grew rich on {goods}, which went down the {river} by boat.
            After {mishap}, the people of {town} rebuilt the {building} in {material}.
            Nobody knows why the {workers} left the {hills} Hills.
            An old map shows {count} houses and a {building} between {town} and {village}.
            The {material} for the {building} came from the {hills} Hills.
            """,
        "nature": """
            The {river} rises in the {hills} Hills and runs {side} through {look} {land}.
            The {plant} grows in the {land} above {village}, and has {colour} flowers in {month}.
            Every {season}, the {bird} comes back to nest beside the {river}.
            The {bird} is a {colour} bird that feeds on {plant} and sings {time}.
            There are {animals} and {animals} in the {land}, but they are seldom seen.
            The weather is {weather} in {season} and {weather} in {season}.
            When the {plant} is ripe, the {bird} is never far away.
            Snow stays on the {hills} Hills until {month}.
            """,
        "life": """
            Today most people in {town} are {workers} or {workers}.
            On {day} there is a market for {goods}, {goods} and dried {plant}.
            The {vehicle} to {village} leaves {time} and takes {count} hours.
            Visitors should try the {plant} {food}, which is served {time}.
            A {look} path leads from the {building} to the {river}.
            In {month}, the children of {village} dress up as the {bird}.
            To make {food}, boil the {plant} for {count} minutes and add a little honey.
            The {building} is open every day but {day}.
            """,
        # A question, `>`, and its answer.
        "opening": """
            Hello! Have you ever been to {town}? > Yes, I went there last {season}. It is a {look} place.
            Excuse me, is this the road to {town}? > It is. Keep {side} until you see the {building}.
            I am going to {town} in {month}. > Good choice! It is usually {weather} then.
            """,
        "exchange": """
            How do I get to {town}? > Take the {vehicle} from {village}. It leaves {time}.
            What is there to see? > The {material} {building}, and the {land} along the {river}.
            What should I eat there? > Ask for the {plant} {food}. You will like it.
            Is it far from {village}? > Not very. It is about {count} miles.
            When is the market? > On {day}. Go early if you want {goods}.
            Will I see any animals? > You may see {animals} by the {river} {time}.
            Can I walk in the {hills} Hills? > Yes, but not in {season}, when it is too {weather}.
            """,
        "closing": """
            Thank you very much. > You are welcome. Enjoy {town}!
            That helps a lot, thanks. > Have a good trip.
            """,
    }.items()
}
