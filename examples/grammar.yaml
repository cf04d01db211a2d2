# Grammar of corpus.txt, a SYNTHETIC Italian corpus. The templates are model-written and the text
# is generated from them: it is not a sample of real Italian usage.
# Regenerate with: python examples/make_corpus.py
#
# A line of the corpus is one topic: a sentence from its first step, then a sentence from some of
# its later steps, four sentences at most. In a template:
#   [a|b|]      one of the alternatives, which may be empty or nested
#   <when>      one entry of a rule, drawn afresh each time
#   {cat}       a noun of that group, the same throughout the line; {cat2} is a different one
#   {cat:un}    that noun with the indefinite article
#   {cat:di}    that noun after a, di, da, in or su, contracted with the article ("del gatto")
#   {cat:o/a}   the masculine or the feminine text, to agree with that noun
# Names and nouns with "l'" count as feminine when they end in -a. Repeat an entry to favour it.

nouns:
  name: [anna, marco, giulia, paolo, sara, pietro, maria, carlo]
  person: [l'uomo, la donna, il ragazzo, la ragazza, il padre, la madre, il nonno, la nonna]
  royal: [il re, la regina, il principe, la principessa]
  cat: [il gatto, il gatto, il felino]
  pet: [il gatto, il felino, il cane]
  beast: [il leone, la tigre, il lupo]
  prey: [la pecora, la capra, il cervo, il coniglio]
  grazer: [il cavallo, il cavallo, la pecora, la capra]
  fish: [la trota, la trota, la carpa, il luccio, il pesce]
  water: [il fiume, il lago, il torrente]
  fruit: [la mela, la pera, l'arancia, la prugna]
  dish: [la pizza, la pasta, il pane, il riso, la zuppa, il pollo]
  dairy: [il latte, il formaggio, lo yogurt]
  tool: [il martello, il cacciavite, la pinza, il trapano, la sega]
  furniture: [il tavolo, la sedia, la porta, la finestra, il letto]
  thing: [la borsa, il libro, la chiave, la lettera, il regalo, la palla]
  garment: [il cappello, la maglia, il vestito, la giacca]
  regalia: [la corona, la spada, il mantello, l'anello]
  palace: [il castello, il palazzo]
  place: [il mercato, il parco, la stazione, il museo, il negozio]
  city: [roma, milano, napoli, torino, firenze, venezia]
  vehicle: [il treno, la macchina]
  colour: [il rosso, il giallo, il nero, il bianco, il verde, il blu]

rules:
  past: [ieri, oggi, stamattina, domenica, sabato, ieri sera]
  when: ["", "", "", "oggi", "ogni giorno", "la sera", "la mattina"]
  who: ["{name}", "{person}"]
  few: [due, tre, quattro, cinque]
  hue: ["[ross|giall|ner|bianc]{garment:o/a}", "[ross|giall|ner|bianc]{garment:o/a}", "[verde|blu]"]
  mood: ["[stanc|content]{person:o/a}", "[felice|triste]"]
  noble: ["[ricc|saggi|generos]{royal:o/a}", "[potente|nobile]"]
  catdoes: [dorme sul divano, dorme sul letto, fa le fusa, beve il latte, miagola, salta sul tavolo]
  dogdoes: [abbaia, corre in giardino, corre nel prato, muove la coda, dorme nella cuccia]
  reigns: [governa il regno, siede sul trono, indossa la corona, saluta il popolo, guida l'esercito]
  lives: [lavora in città, legge un libro, prepara la cena, torna a casa, va al mercato]
  pair: ["{name} e {name2}", "{name2} e {name}"]
  gives: ["{name} [dà|dà|mostra|passa] {thing} a {name2}"]
  # What follows "pesca" and "calcio" depends on the sense, which the words before it settle.
  angling:
    - "{water:su} [|con la canna|con la barca|con {name2}]"
    - "con la canna [|nuova|{water:su}]"
    - "di trote [|{water:in}]"
  tasty: [dolce, matura, fresca, succosa, dolce e matura, matura e succosa]
  playing: ["con gli amici", "con la squadra", "[allo stadio|sul campo] [|con gli amici]"]
  healthy: ["per le ossa [|e per i denti]", "per i denti", "e vitamine", "e altri minerali"]

weights:
  {fishing: 9, peach: 9, football: 6, mineral: 5, cat: 9, dog: 5, wild: 5, farm: 2, royal: 9,
   people: 8, giving: 10, food: 6, tools: 5, cities: 5, colours: 4, insurance: 4}

topics:
  fishing:
    - - "sono andato a pesca [|<angling>|<angling>]"
      - "<past> sono andato a pesca <angling>"
      - "[|<past>] {name} è andat{name:o/a} a pesca <angling>"
      - "<who> va [spesso|sempre|] a pesca <angling>"
      - "{water:su} <who> [ama|impara] la pesca [con la canna|con la rete|alla trota]"
      - "ho preso la canna e sono andato a pesca [{water:su}|di trote]"
      - "[|<past>] sono andato a pesca e ho preso [{fish:un}|<few> trote]"
    - - "l'acqua {water:di} è [fredda|calma|profonda] [|e piena di pesci]"
      - "{fish:un} nuota [{water:in}|sotto la barca|vicino alla riva]"
      - "la canna da pesca è [nuova|lunga|sulla barca|sulla riva]"
      - "{water:in} la pesca è [facile perché ci sono molte|difficile perché ci sono poche] trote"
    - - "con la [canna|rete] ho preso {fish:un} [|molto] [gross|piccol]{fish:o/a}"
      - "dopo <few> ore di pesca {water:su} ho preso {fish:un}"
      - "con la [canna|rete|barca] la pesca è [più|molto] facile"
    - - "domani torno a pesca <angling>"
      - "chi viene a pesca [{water:su}|con la canna|di trote]?"
      - "la sera torno a casa con [{fish}|la canna|la rete piena di pesci]"
  peach:
    - - "ho mangiato una pesca [|<tasty>|<tasty>]"
      - "<past> ho mangiato una pesca <tasty>"
      - "[|<past>] <who> ha [mangiato|comprato|tagliato] [una pesca|una pesca|{fruit:un}] <tasty>"
      - "<who> [mangia|taglia|compra] [una pesca|{fruit:un}] <tasty>"
      - "[|<past>] ho [mangiato|comprato] [una pesca|{fruit2:un}] e {fruit:un}"
      - "sono andato al mercato e ho comprato [una pesca|{fruit:un}] <tasty>"
      - "nel cesto della frutta c'è [una pesca|{fruit:un}] <tasty>"
    - - "[la pesca|{fruit}] è un frutto [dolce|succoso|buono]"
      - "la buccia [della pesca|{fruit:di}] è [gialla|liscia|sottile]"
      - "tra la frutta preferisco [la pesca|{fruit}] <tasty>"
      - "la frutta [matura|fresca] è [dolce|buona|succosa]"
    - - "[la pesca|{fruit2}] è più [dolce|matura|succosa] {fruit:di}"
      - "[a merenda|a colazione|dopo pranzo] ho mangiato [una pesca|{fruit:un}] <tasty>"
      - "sull'albero c'è ancora [una pesca|{fruit:un}] [matura|dolce|gialla]"
    - - "vuoi mangiare [una pesca|{fruit:un}] <tasty>?"
      - "domani mangio [una pesca|{fruit:un}] [a merenda|a colazione|con lo zucchero]"
  football:
    - - "[|ogni giorno|la sera|oggi] <who> gioca a calcio <playing>"
      - "[|<past>] ho giocato a calcio <playing>"
      - "[|<past>] <who> ha visto una partita di calcio [allo stadio|con gli amici|a {city}]"
      - "allo stadio <who> guarda il calcio [con gli amici|con {name2}]"
    - - "la squadra di calcio di {city} [vince|perde|gioca] la partita"
      - "tra gli sport preferisco il calcio [allo stadio|con gli amici]"
      - "per [gli amici|i tifosi] il calcio è lo sport più bello"
    - - "{name2} dà un calcio al pallone [|e segna un gol]"
      - "l'arbitro fischia un calcio di rigore [|e {name2} segna un gol]"
      - "{name2} segna <few> gol e la squadra vince"
    - - "dopo la partita i tifosi [cantano|tornano a casa|lasciano lo stadio]"
      - "chi [vince|gioca] la partita di calcio [domani|domenica|sabato]?"
  mineral:
    - - "{dairy} contiene [molto|] calcio [|<healthy>|<healthy>]"
      - "{dairy} è ricco di calcio [per le ossa|per i denti|e di vitamine]"
      - "<who> [beve il latte|mangia il formaggio|mangia lo yogurt] perché contiene calcio <healthy>"
      - "{dairy:in} c'è molto calcio <healthy>"
    - - "{dairy:in} il calcio è un minerale [importante|utile] [per le ossa|per i denti]"
      - "il medico dice che il [calcio|calcio|ferro] [fa bene alla salute|è un minerale utile]"
      - "per [la salute|le ossa|i denti] il calcio è [importante|un minerale importante]"
    - - "le ossa hanno bisogno di calcio [|e di vitamine]"
      - "{dairy2} contiene calcio e vitamine"
      - "con il calcio {dairy:di} [le ossa|i denti] sono più forti"
  cat:
    - - "il gatto mangia il topo [|e <catdoes>]"
      - "<when> {cat} [mangia|mangia|insegue|prende] il topo [|in cucina|in giardino|e <catdoes>]"
      - "<when> {cat} <catdoes>"
      - "<when> il topo [mangia il formaggio|esce dalla tana] [|in silenzio|ma {cat} lo vede]"
      - "<who> accarezza {cat} [|nero|bianco] che <catdoes>"
    - - "il topo [ha paura {cat:di}|scappa nella tana|è piccolo e veloce]"
      - "{cat} ha [la coda lunga|il pelo morbido|gli occhi verdi] [|e <catdoes>]"
      - "{cat} è un animale [agile|piccolo|veloce] [|che <catdoes>]"
      - "il gatto è un felino [agile|piccolo|veloce]"
    - - "[|poi|quando ha fame] {cat} mangia il topo [|e <catdoes>]"
      - "{cat} che <catdoes> è [piccolo|contento|agile]"
    - - "[poi|dopo pranzo] {cat} <catdoes>"
      - "dove dorme {cat}? {cat} dorme [sul divano|sul letto|al sole|in cucina]"
  dog:
    - - "il cane morde l'uomo [|e <dogdoes>]"
      - "<when> il cane [morde|insegue] [l'uomo|l'uomo|il ladro|il gatto] [|in giardino|e <dogdoes>]"
      - "<when> il cane <dogdoes>"
      - "<who> accarezza il cane [|nero|bianco] che <dogdoes>"
    - - "il cane è un animale [fedele|forte|veloce] [|che <dogdoes>]"
      - "[l'uomo|il ladro|il gatto] ha paura del cane [|e scappa]"
      - "il cane ha [la coda lunga|il pelo nero|i denti forti]"
    - - "quando ha [paura|fame] il cane [morde l'uomo|abbaia|torna a casa]"
      - "[poi|la sera] <who> dà [la carne|l'acqua|da mangiare] {pet:a}"
  wild:
    - - "<when> {beast} [insegue|mangia|prende] {prey} [|nella foresta|e torna nella tana]"
      - "nella foresta vive {beast:un} [feroce|veloce|affamat{beast:o/a}]"
      - "{beast} che insegue {prey} è [affamat{beast:o/a}|feroce]"
    - - "{prey} [ha paura {beast:di}|vede {beast}] e scappa"
      - "{beast} è un animale [feroce|forte]"
      - "[il leone|la tigre] è un [grande|grosso] felino [|che ruggisce]"
    - - "{beast} è più [forte|feroce|gross{beast:o/a}] {pet:di}"
      - "di notte [il lupo ulula|il leone ruggisce|la tigre ruggisce] [|nella foresta]"
      - "poi {beast} dorme [nella tana|nella foresta]"
  farm:
    - - "<when> {grazer} [mangia l'erba|corre nel prato|dorme nella stalla]"
      - "<who> dà [il fieno|l'acqua|da mangiare] {grazer:a}"
    - - "{grazer} che mangia [l'erba|il fieno] è [bianc|ner|content]{grazer:o/a}"
      - "il cavallo è un animale [forte|veloce|fedele]"
    - - "{grazer} ha paura del lupo e [scappa|torna nella stalla]"
  royal:
    - - "<when> {royal} <reigns> [|e parla con {royal2}]"
      - "{royal} vive {palace:in} [|di {city}|con {royal2}]"
      - "c'era una volta {royal:un} [|molto] <noble>"
      - "{royal} che parla con {royal2} è [|molto] <noble>"
    - - "{royal:lui/lei} è [|molto] <noble> [|e <reigns>]"
      - "{royal} è {royal:un uomo/una donna} <noble>"
      - "il popolo {royal:lo/la} ama perché è <noble>"
      - "{regalia} {royal:di} è [d'oro|prezios{regalia:o/a}]"
    - - "{royal} dà {regalia} {royal2:a}"
      - "[il re è il padre|la regina è la madre] [del principe|della principessa]"
      - "[il principe è il figlio|la principessa è la figlia] [del re|della regina]"
      - "[il re è il marito della regina|la regina è la moglie del re]"
    - - "[poi|la sera] {royal} [<reigns>|torna {palace:a} a cavallo]"
      - "{royal} è tornat{royal:o/a} {palace:a} con {regalia}"
  people:
    - - "<when> {person} <lives>"
      - "{person} vive [a {city}|in città|in una piccola casa] [|con la famiglia]"
      - "{person} che [parla con|aspetta|saluta] {person2} è [|molto] <mood>"
      - "<past> {person} è andat{person:o/a} {place:a} [|con {name}]"
    - - "{person:lui/lei} è [|molto] <mood> [|e <lives>]"
      - "{person:lui/lei} è {person:un uomo/una donna} [gentile|alt{person:o/a}]"
      - "{name} {person:lo/la} [saluta|aspetta|aiuta] [|ogni giorno|a casa]"
    - - "[il padre|la madre] di {name2} [è gentile|<lives>]"
      - "[il padre è il marito della madre|la madre è la moglie del padre]"
      - "[il ragazzo è il figlio|la ragazza è la figlia] [dell'uomo|della donna]"
    - - "[poi|la sera] {person} <lives>"
      - "{person} è tornat{person:o/a} a casa [|perché è stanc{person:o/a}]"
  # Either name may come first, so the receiver can only be found by looking back at both.
  giving:
    - - "<pair> [vanno|sono|arrivano] {place:a}. <gives>"
      - "<pair> [vanno|sono|arrivano] a {city}. <gives>"
      - "quando <pair> [vanno|arrivano] {place:a}, <gives>"
    - - "{name2} [prende|guarda] {thing} e ringrazia {name}"
      - "{name2} è [|molto] content{name2:o/a} [|{thing:di}]"
      - "chi ha {thing}? {name2} ha {thing}"
    - - "{thing} che {name} ha dato a {name2} è [nuov|bell|piccol|vecchi]{thing:o/a}"
      - "poi <pair> tornano a casa [|con {thing}]"
  food:
    - - "[|oggi|a pranzo|a cena] <who> [mangia|prepara] {dish} [|con il pomodoro|con l'olio]"
      - "[|<past>] ho mangiato {dish} [a pranzo|a cena|con {name}|a {city}]"
      - "in cucina <who> prepara {dish} e {dish2}"
    - - "{dish} è [|molto] [buon|cald|salat]{dish:o/a}"
      - "{dish} che {name2} prepara è [|sempre] [buon|cald|salat]{dish:o/a}"
      - "{dish} è più buon{dish:o/a} {dish2:di}"
    - - "vuoi mangiare {dish} o {dish2}?"
      - "a tavola {name2} beve [l'acqua|il vino] e mangia {dish}"
      - "[poi|dopo cena|dopo pranzo] {name2} mangia [{fruit:un}|una pesca] <tasty>"
  tools:
    - - "[|oggi] <who> ripara {furniture} con {tool}"
      - "<who> [prende|usa|cerca] {tool} per riparare {furniture}"
      - "<who> [batte il chiodo con il martello|taglia il legno con la sega]"
      - "<who> [gira la vite con il cacciavite|fa un buco con il trapano|toglie il chiodo con la pinza]"
    - - "{tool} è un attrezzo [utile|pesante|di ferro]"
      - "{tool} che {name2} usa è [nuov|vecchi|rott]{tool:o/a}"
      - "{furniture} è [di legno|[vecchi|rott]{furniture:o/a}]"
    - - "nella cassetta ci sono {tool:un} e {tool2:un}"
      - "chi ha preso {tool}? {tool} è [nella cassetta|sul tavolo]"
  cities:
    - - "{name} [vive|lavora] a {city} [|con la famiglia|da <few> anni]"
      - "[|oggi|domani] {name} va da {city2} a {city} con {vehicle}"
      - "<past> {name} è andat{name:o/a} a {city} [|con {vehicle}|con {name2}]"
    - - "{city} è una città [|molto] [bella|grande|antica|ricca]"
      - "a {city} {name} visita [il museo|la piazza|il palazzo]"
      - "{name} ama {city} perché è una città [bella|grande|antica]"
    - - "il treno per {city} parte alle <few>"
      - "dove è andat{name:o/a} {name}? {name} è andat{name:o/a} a {city}"
      - "{name:lui/lei} [|non] è content{name:o/a} di vivere a {city}"
  colours:
    - - "{name} [ha|compra|indossa|cerca] {garment:un} <hue>"
      - "{garment} di {name} è <hue>"
    - - "{name} ama {colour} [|e {colour2}|ma non {colour2}]"
      - "{colour} è un colore [|molto] bello"
      - "{garment} che {name} indossa è [nuov|bell|vecchi]{garment:o/a}"
    - - "di che colore è {garment} di {name2}? è <hue>"
      - "[il cielo è blu|l'erba è verde|il sole è giallo|il latte è bianco|il pomodoro è rosso]"
  insurance:
    - - "il massimale di polizza è [di diecimila euro|di diecimila euro|alto|basso]"
      - "<who> [firma|rinnova] la polizza [di assicurazione|per la casa|per la macchina]"
      - "<who> [paga il premio|denuncia il sinistro] alla compagnia [|di assicurazione]"
    - - "la polizza copre il danno [|fino al massimale|ma non la franchigia]"
      - "il premio [|di polizza] è [alto perché la franchigia è bassa|basso perché la franchigia è alta]"
      - "la franchigia è di cento euro"
    - - "dopo il sinistro la compagnia paga il danno [|fino al massimale di polizza]"
      - "il danno [|non] supera [il massimale di polizza|la franchigia]"
      - "l'assicurato [paga il premio ogni anno|denuncia il sinistro|paga la franchigia]"
