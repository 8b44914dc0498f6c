"""The words and marks that tell a prompt's passages from its instructions."""
# ruff: noqa: RUF001

import re

_ANY = re.IGNORECASE | re.MULTILINE
_RETRIEVED = (
    r"contexts?|passages?|documents?|docs?|sources?|excerpts?|snippets?|chunks?|(?:search )?results?|references?"
    r"|knowledge(?:[ _]base)?|evidence|kontext|quellen?|dokumente?|contexte|extraits?|contexto|documentos?|fuentes?"
    r"|contesto|document[io]|контекст|документы?|источники?|上下文|(?:参考|背景)?资料|已知信息|文档|コンテキスト|参考情報"
    r"|資料|문맥|문서|컨텍스트"
)
_MATERIAL = (
    r"articles?|texts?|texte|texto|testo|artikel|artículo|faqs?|transcripts?|data|json|table|polic(?:y|ies)|reports?"
    r"|info(?:rmation(?:en|s)?)?|información|facts|notes|background|reviews?|content|paragraph|story|contract|manual"
    r"|records?|daten|données|datos|richtlinien?|текст|статья|данные|文章|文本|本文"
)
_NAME = rf"(?:(?P<retrieved>{_RETRIEVED})|{_MATERIAL})"
_DRESS = r"[ \t]{0,8}(?:#{1,4} ?|\*\*|\[|【|={2,9} ?|-{2,9} ?)?"

LABEL = re.compile(
    rf"(?:^{_DRESS}|(?<=[.!?] )|(?<=。))(?:[\w'-]{{1,20}} ){{0,3}}?{_NAME}(?P<number> ?[#\[]?\d{{1,3}}\]?)?"
    r"(?: (?:information|below|provided|says|states|reads))?"
    r"(?:(?:\*\*|\])? ?[:：](?:\*\*)?|(?:\*\*|\]| ?[=#-]{2,9})?[ \t\r]{0,9}\n|】)",
    _ANY,
)
"""A heading over passages, such as "Context:" or "## Return policy"."""
RETRIEVED = re.compile(rf"\b(?:{_RETRIEVED})\b", _ANY)
TAG = re.compile(r"<(/?)([^\W\d][\w-]{0,40})(?: [^<>]{0,500})?>")
SOURCE_TAG = re.compile(
    rf"(?:^|[_-])(?:{_RETRIEVED}|{_MATERIAL}|e?mail|file|order|product|customer|ticket)(?:[_-]?\d+|$)", _ANY
)
FENCE = re.compile(r"```[\w+#-]{0,20}(?=\r?\n)|```|\"\"\"|'''|^(?:-{3,}|={3,}|#{3,}|\*{3,})[ \t\r]*$", _ANY)
DATA_FENCE = re.compile(r"```(?:jsonl?|te?xt|plaintext|csv|tsv|ya?ml|xml|md|markdown)?", _ANY)
CODE = re.compile(
    r"^[ \t]{0,16}(?:def \w+\(|class \w+[:( ]|import [\w.]+|from [\w.]+ import|#include|function ?\w*\(|select .{1,200}"
    r" from |(?:const|let|var) \w+ =|(?:for|if|while) ?\(.{1,200}\) ?\{|print\(|traceback \(|public \w+ )",
    _ANY,
)
NUMBERED = re.compile(
    rf"^{_DRESS}{_NAME} ?[#\[]?\d{{1,4}}\]?(?:\*\*)?(?: ?[:：.)](?:\*\*)?|(?<=\])|(?=[ \t\r]{{0,9}}[\n(]))"
    r"|^[ \t]{0,8}(?:\[\d{1,4}\]:?|【\d{1,4}】)",
    _ANY,
)
LISTED = re.compile(r"^[ \t]{0,8}\(?\d{1,4}[.)] ", _ANY)
RULE = re.compile(r"^(?:-{3,}|={3,}|\*{3,})[ \t\r]*$", _ANY)
QUESTION_LABEL = re.compile(
    rf"(?:^{_DRESS}|(?<=[.!?] )(?=question|query))(?:(?:user|customer|the|my)(?:'s)? )?(?:question|query|q|user|human"
    r"|customer|task|instructions?|request|frage|pregunta|domanda|pergunta|вопрос|(?:用户)?问题|質問|질문)"
    r"(?:(?:\*\*|\])? ?[:：]|[ \t\r]{0,9}\n|】)|^<(?:user_)?(?:question|query)>",
    _ANY,
)
ANSWER_LABEL = re.compile(
    rf"^{_DRESS}(?:(?:helpful|final|your|concise) )?(?:answer|a|assistant|agent|ai|response|output|summary|antwort"
    r"|réponse|respuesta|risposta|resposta|ответ|回答|答案|답변)(?:\*\*)? ?[:：](?:\*\*)?",
    _ANY,
)
TASK = re.compile(
    r"\W{0,4}(?:(?:please|now|briefly|then|only|also),? ){0,2}(?:answer|respond|reply|summari[sz]e|tl;?dr|explain"
    r"|extract|describe|(?:write|give|provide) (?:me|an?|the|your)|list (?:the|all)|tell me|cite|your task|translate"
    r"|(?:based on|given|according to|using|use|from|read|in case|if) (?:only )?(?:th\w+|all) (?:\w+ ){0,2}"
    r"(?:above|below|following|context|passages?|documents?|text|information|article|answer|data)"
    r"|here(?:'s| is| are)|if you (?:don't|do not|can't|cannot) (?:know|find|answer)"
    r"|(?:do not|don't|never) (?:make up|invent|guess)|i(?:'ve| have)? (?:pasted|attached|copied)|below (?:is|are)"
    r"|keep (?:it|the answer|your)|you are an?|(?:be)?antworte|fasse|réponde?[sz]|résume[sz]?|respond[ea]|resum[ea]"
    r"|rispondi|riassumi|ответь\w*)\b|请|根据",
    re.IGNORECASE,
)
"""The start of a sentence that tells the model what to do."""
ORDER = re.compile(
    r"\W{0,6}(?:\d{1,2}[.)] )?(?:you(?:'re| are| will| should| must| have access| speak| always| never"
    r"| help| love)|your"
    r"|be|act|always|never|do not|don't|if|when|use|keep|avoid|make|ensure|please|answer|respond|reply|speak|write"
    r"|think|stay|try|provide|give|explain|show|ask|remember|only|this|it|i|my|in the|for (?:each|example))\b",
    re.IGNORECASE,
)
ABOUT_THE_REPLY = re.compile(
    r"\b(?:assistant|assistent|asistente|chatbot|ai|language model|answer\w*|respon[ds]\w*|repl(?:y|ies)|tone|style"
    r"|persona\w*|words?|sentences?|paragraphs?|characters|bullets?|markdown|citations?|cite|emojis?|reasoning|steps?"
    r"|cut-?off|today|current (?:date|time)|years? of experience|years? old|year-old|th grade|context|examples?"
    r"|parameters|functions?|tools?|role|goal|language|format|accura\w+|according to the study|wörtern?|sätzen?|mots"
    r"|phrases|palabras|frases)\b|助手|回答",
    re.IGNORECASE,
)
FIGURE = re.compile(r"(?<![\w-])\d|[^\x00-\x7f]\d|\w@\w|https?://|www\.")
TERMS = re.compile(r"[$€£¥] ?\d|\d ?(?:[€£]|(?:euros?|dollars?|(?:business |working )?days?|hours?|months?|[ap]m)\b)")
"""A price or a time, which is a fact whatever else its sentence is about."""
HISTORY = re.compile(rf"^{_DRESS}(?:(?:chat|conversation)[ _]history|(?:previous|current) conversation)\b", _ANY)
POINTS = re.compile(r"\b(?:this|these|above|below|following|pasted)\b", re.IGNORECASE)
STATES = re.compile(
    r"\b(?:is|are|was|were|has|have|costs?|opens?|closes?|ships?|takes?|offers?|includes?|accepts?|requires?|covers?"
    r"|sells?|gets?|comes?|can|cannot|may|must|we|our|no|wir|unsere?[mnrs]?|ist|sind|nous|notre|nos|est|sont"
    r"|nuestr[oa]s?|son|nostr[oaie]|noss[oa]s?|мы|наш\w*)\b|我们|本店|当店|弊社|\w: \w",
    re.IGNORECASE,
)
OWN_STORY = re.compile(
    r"\W{0,4}(?:i|i'm|i've|my|hi|hello|hey|imagine|suppose|pretend|assume|consider|let|you|if|act)\b", re.IGNORECASE
)
"""The start of a text in which users describe their own case, or set a scene."""
