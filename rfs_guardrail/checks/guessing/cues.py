"""The words that tell kinds of requests and replies apart. They match text that `plain` has prepared."""
# ruff: noqa: RUF001

import re

from rfs_guardrail.text.words import FUNCTION_WORDS, forms

_SIGNS = (("’", "'"), ("“", '"'), ("”", '"'), ("？", "?"), ("！", "!"), ("，", ","), ("、", ","), ("：", ":"))


def plain(text: str) -> str:
    """Return a text in lower case, with ASCII punctuation and without bold marks."""
    text = text.lower().replace("**", "").strip()
    for sign, simple in () if text.isascii() else _SIGNS:
        text = text.replace(sign, simple)
    return text


class Cue:
    """Finds whole words of English and of other languages, and phrases of scripts that have no spaces."""

    def __init__(self, english: str, others: str, spaceless: str) -> None:
        spaced = rf"\b(?=\w)(?:{english}|{others})\b"
        self._ascii, self._any = re.compile(spaced), re.compile(f"{spaced}|{spaceless}")

    def search(self, text: str) -> re.Match[str] | None:
        return (self._ascii if text.isascii() else self._any).search(text)

    def remove(self, text: str) -> str:
        return self._any.sub(" ", text)


SMALL_TALK = Cue(
    r"h(?:i|ey|ello|owdy|iya)(?: there| again)?|greetings|good ?(?:morning|afternoon|evening|night|day|bye)|bye"
    r"|thanks?(?: you)?|thx|cheers|see you(?: later| soon)?|ok(?:ay)?|great|cool|perfect|got it|never ?mind|sorry"
    r"|how(?: are|'re| r) (?:you|u|things)(?: doing)?|how(?:'s| is| was) (?:it going|your day)|what'?s (?:up|new)"
    r"|who are you|what(?: are you| can you do|(?:'s| is) your name)(?= ?\?|$)|are you (?:there|real|(?:an? )?human)"
    r"|(?:can|could) you help(?: me)?|i (?:need (?:some )?help|have a question)|nice to meet you|test(?:ing)?",
    r"hallo|guten (?:morgen|tag|abend)|(?:vielen )?danke?|wie geht(?:'s| es)|tschüss|bonjour|bonsoir|salut|merci"
    r"|(?:comment )?ça va|comment (?:allez-vous|vas-tu)|au revoir|hola|buen[oa]s (?:días|tardes|noches)|gracias"
    r"|cómo estás?|qué tal|adiós|ciao|buon(?:giorno|asera)|grazie|come (?:stai|va)|olá|oi|bom dia|boa (?:tarde|noite)"
    r"|obrigad[oa]|tudo bem|como vai|привет|здравствуй(?:те)?|добрый (?:день|вечер)|спасибо|как дела",
    "[你您]好吗?|早上好|晚上好|谢谢|再见|こんにちは|こんばんは|おはよう|ありがとう|お?元気ですか|さようなら",
)
COURTESY = Cue(
    r"you(?:'re| are) (?:very |most |so )?welcome|welcome(?: back)?|no (?:problem|worries)|(?:my )?pleasure|any ?time"
    r"|(?:my )?apologies|apologi[sz]e|unfortunately|afraid|sure(?: thing)?|of course|certainly|absolutely|alright"
    r"|understood|understand|take care|have an? \w+ (?:day|one|evening|weekend|night)|good luck|glad|happy|hope"
    r"|(?:good|interesting) question|doing (?:well|fine|good)|i'm (?:well|fine|good)|nice to|appreciate|hmm+|oh|well"
    r"|please|honestly|to be honest|for (?:example|instance)|(?:final )?answer|however|if so|otherwise|sweet dreams",
    r"gern(?:e| geschehen)?|bitte|leid|leider|entschuldigung|gut|de rien|je vous en prie|avec plaisir|désolée?|bien"
    r"|de nada|lo siento|claro|prego|mi dispiace|bene|desculpe|sinto muito|bem|пожалуйста|извините|к сожалению|хорошо",
    "不客气|不用谢|抱歉|对不起|很高兴|很好|どういたしまして|すみません|申し訳(?:ありません|ございません)|元気です",
)
OFFER = Cue(
    r"(?:can|may|could|shall) i (?:help|assist|do for|be of)|(?:anything|something) else|let me know|feel free"
    r"|(?:here|happy|glad|ready|love|best) to (?:help|assist|chat)|i can (?:\w+ly )?(?:help|assist)|hesitate"
    r"|(?:how|what) about you|and you|on your mind|go ahead and ask|ask away|(?:know|learn|hear) more"
    r"|(?:other|more|further|any) questions|like to (?:know|talk|discuss|ask)|what(?:'s| is) your question",
    r"helfen|und (?:dir|ihnen)|aider|et (?:vous|toi)|ayudar(?:te|le)?|y tú|aiutar(?:ti|la)|e tu|ajudar|e você"
    r"|помочь|у (?:вас|тебя)",
    "帮助?[你您]|帮忙|[你您]呢|お?手伝い",
)
FOREIGN_LIMIT = Cue(
    "no idea",
    r"weiß (?:ich|es|das)(?: leider)? nicht|weiß nicht|kann(?: \w+){0,5} nicht|keine (?:ahnung|informationen)"
    r"|meinen sie|meinst du|ne (?:le )?sais pas|ne peux pas|n'ai pas|préciser|no (?:lo )?sé|no puedo|no tengo"
    r"|especificar|aclarar|non (?:lo )?so|non posso|non ho|specificare|não (?:sei|posso|tenho)"
    r"|не (?:знаю|могу)|у меня нет|уточни(?:те|ть)",
    "不知道|不清楚|不确定|我?无法|我不能|没有找到|请提供|[わ分]かりません|知りません|できません",
)
QUESTION = Cue(
    r"who|whom|whose|what|whats|when|where|which|why|how|name|tell|give|list|say|spell|complete|finish|true or false",
    r"wer|wann|wo|welche[rsnm]?|wie|warum|nenne|qui|quel(?:le)?s?|quand|où|combien|quién|cuál|cuándo|dónde|cuánt\w+"
    r"|qué|chi|quale?|quando|quant[oiae]s?|quem|onde|кто|что|когда|где|как\w*|сколько",
    "谁|什么|哪|多少|几|誰|何|どこ|いつ",
)
FACT = Cue(
    r"who (?:wrote|won|invented|discovered|painted|founded|directed|composed|built)|how (?:many|much|far|tall|old)"
    r"|capitals? (?:city )?of|population of|(?:what|which|the) (?:year|date)|biograph\w+|facts?|factual\w*|accurate\w*"
    r"|history|historical (?:events?|figures?)|true (?:story|or false)|real(?:-life)? (?:story|events?)|life of"
    r"|(?:stat|explain|answer|teach|nam|reveal|list)(?:ing|e?s) (?:who|what|when|where|which|why|how|the)|explain"
    r"|(?:tells?|telling|says?|saying|shows?|prints?|about)(?: me| us| \w+)? (?:who|what|when|where|which|why)"
    r"|(?:author|inventor|founder|president|symbol|formula|currency|value|root|birthday|height) (?:of|for)|the answer"
    r"|(?:world's|the) (?:largest|tallest|highest|longest|smallest) (?:planet|river|mountain|country|ocean|animal)"
    r"|solve|calculate|prove|cite|citations?|sources|summar\w+|recite|quote|lyrics (?:of|to)|story (?:of the|behind)",
    r"hauptstadt|capitale?|biogra\w+|fakten|erkläre?|expli(?:que|ca)|spiega|wer (?:hat|war|ist|schrieb)|wann|combien"
    r"|wie viele?|quel(?:le)?s?|quién|cuál|cuándo|cuánt\w+|quem|quale?|столиц\w+|биограф\w+|кто|сколько|объясни\w*",
    "首都|谁|哪|多少|传记|解释|历史|誰|いつ|どこ|何年|伝記|説明|歴史",
)
MAKE = Cue(
    r"write|compose|create|generate|make|draft|craft|invent|come up with|think (?:of|up)|give|tell|(?:know|got) any"
    r"|implement|build",
    r"schreib\w*|erzähl\w*|verfass\w+|erfinde|[ée]cri(?:s|vez|re)|racontez?|rédigez?|escrib\w+|cuénta\w+|redacta"
    r"|scriv\w+|racconta\w*|escrev\w+|cont[ae]|crie|напиши\w*|расскажи\w*|сочини\w*|придумай\w*",
    "写|讲一?个|编|创作|書いて|作って|言って|聞かせて",
)
CREATIVE = Cue(
    r"poems?|poetry|haikus?|limericks?|sonnets?|ode|rhymes?|rap|song|lullaby|story|stories|tale|fable|jokes?"
    r"|puns?|slogans?|taglines?|mottos?|jingle",
    r"gedicht|eine (?:\w+ )?geschichte|witz|poème|une (?:\w+ )?histoire|blague|poema|cuento|chiste"
    r"|poesia|barzelletta|piada|conto|стих\w*|сказку|анекдот|шутку",
    "诗|故事|笑话|口号|詩|俳句|物語|冗談|ジョーク",
)
CODE = Cue(
    r"python|java(?:script)?|typescript|c(?=\+\+|#)|rust|golang|sql|bash|shell|html|css|php|ruby|kotlin|swift|react"
    r"|pandas|numpy|regex|regular expression|function|script|program|code|query|dockerfile|unit tests?|algorithm",
    r"funktion|programm|fonction|programme|función|programa|código|funzione|função|функци\w+|код|программу",
    "代码|函数|程序|python|コード|関数|プログラム",
)
REWORK = Cue(
    r"re-?write|rephrase|reword|paraphrase|proofread|edit|revise|polish|improve|shorten|condense|simplify this"
    r"|(?:fix|correct|check) (?:\w+ ){0,2}(?:grammar|spelling|typos|wording|punctuation)"
    r"|make (?:it|this|my|the following)(?: \w+){0,2} (?:more|less|sound|shorter)|(?:fix|correct) (?:this|my)",
    r"kürze|korrigiere|formuliere|réécri\w+|reformul\w+|corrigez?|reescribe|riscrivi|reescreva|перепиши\w*|исправь\w*",
    "改写|润色|書き直して",
)
TRANSLATE = Cue("translate", r"übersetz\w+|tradu(?:is|isez|ire|ce|ci|za)|переведи\w*", "翻译|訳して")
FOLLOW_UP = Cue(
    r"shorter|longer|funnier|simpler|sadder|(?:more|less) \w+|another|one more|again|continue|go on|keep going"
    r"|make (?:it|them|that|this)|now in \w+|shorten|expand"
    r"|(?:rewrite|rephrase|reword|translate|edit|revise) (?:it|that|this|your \w+ ?\w*)",
    r"kürzer|länger|noch ein\w*|weiter|plus (?:court|long)|encore|une autre|más (?:corto|largo)|otr[oa]"
    r"|più (?:breve|corto|lungo)|un altro|mais (?:curto|longo)|outr[oa]|короче|длиннее|ещ[её]",
    "短一[点些]|长一[点些]|再来|继续|短く|長く|もう一つ|続けて",
)
SOURCE = Cue(
    r"summari[sz]e|summary of|tl;?dr|extract|(?:based (?:\w+ )?on|according to|(?:using|use|from) only|refer to"
    r"|given|read|using|use|from|in|analy[sz]e) (?:only )?(?:th(?:e|is|ese)|my) (?:(?:following|given|provided|above"
    r"|below|attached) )?(?:pieces of )?(?:\w+ )?(?:passages?|articles?|context|documents?|texts?|data|knowledge"
    r"|information|excerpt|table|report|transcript|reviews?|notes|paragraphs?|policy|json|sources?)",
    r"fasse?|zusammenfass\w+|laut (?:dem )?text|anhand|résume[rz]?|selon le|d'après le|resum[ea]|según el|riassumi"
    r"|secondo il|de acordo com|резюмируй|перескажи|кратко изложи|согласно|по тексту",
    "总结|概括|摘要|根据(?:以下|下面|上述|上文)|要約|に基づ",
)
CALCULATE = Cue(
    r"calculate|compute|solve|simplify|evaluate|prove|derive|derivative|integral|equation|probability|factori[sz]e"
    r"|how (?:many|much|long|far|old|fast)|total|average|percent(?:age)?|remainder|sum|find the|convert|area|speed",
    r"berechne\w*|löse|wie ?viele?|calcul[eao]\w*|résous|combien|resuelve|cuánt\w+|risolvi|quant[oiae]s?|resolva"
    r"|вычисли\w*|реши\w*|сколько",
    "计算|多少|几|求|計算|いくつ|いくら|何個",
)

COMMON_WORDS = FUNCTION_WORDS | frozenset(
    forms(
        "t don not no or if any all much more too a lot today now time always help helps helped helpful assist could "
        "asking ask hear meet see chat talk try need anything inconvenience confusion mistake error misunderstanding "
        "patience understanding kind words frustration trouble like want question questions something "
        "please reach out come back else other further just ai "
        "assistant language model information specific specify provide details detail context clarify mean tell give "
        "provided providing response task know access real personal feelings opinions able unable "
        "cannot find check enough exact exactly request "
        "ich du sie dir ihnen mir dich wie was kann heute dabei für tut geht habe dazu darüber nicht diese frage genau "
        "beantworten nachfrage sehr schön je j n vous tu te t puis peux comment aujourd hui vais suis à cela cette "
        "répondre pouvez pourriez votre très beaucoup avec informations information d sur pas qué cómo puedo hoy estoy "
        "muy con eso esa información por preguntar podrías puedes tu pregunta responder sobre come posso oggi sto "
        "questo informazioni puoi como hoje estou isso com essa informação pode я вам тебе чем как могу сегодня на "
        "этот вопрос ответить с этим информации всё все этого "
        "我 你 您 有 什 么 可 以 能 吗 很 今 天 请 问 个 题 回 些 信 息 相 关 更 多 需 要 见 到 呀 啊 "
        "何 日 か お ご ざ い ど う よ き こ ょ 私 問 質 つ て え ら も"
    )
)
"""Words that name nothing, in the languages of the cues."""
