# The one source of the tour. `make docs` writes tour.md, tour.ipynb and their Italian twins from it.
#
# A step has text in each language (`en`, `it`), and may have commands (`sh`), the same as notebook
# cells (`py`) and a picture for the page (`image`). In text, {{this|that}} is `this` on the page and
# `that` in the notebook. tests/test_tour.py and parity/test_tour_with_downloads.py check its claims.

- en: |
    # A tour of a transformer

    {{Each step is a question, and a command that answers it. Run them from the project's folder.|Each step is a question, and a few cells that answer it. Run them in order.}}
    `demo` is built in: a tiny model, trained on a synthetic Italian corpus. `gpt2` (550 MB), `minilm`
    (480 MB), `distilgpt2` (350 MB) and DistilBERT (270 MB) are downloaded the first time that you name them.
    {{[As a notebook](tour.ipynb). [In italiano](tour.it.md).|[As commands](tour.md). [In italiano](tour.it.ipynb).}}
  it: |
    # Un giro dentro un transformer

    {{Ogni tappa è una domanda, con i comandi che le danno risposta. Eseguili dalla cartella del progetto.|Ogni tappa è una domanda, con le celle che le danno risposta. Eseguile in ordine.}}
    `demo` è incluso: è un modello minuscolo, addestrato su un corpus sintetico in italiano. `gpt2`
    (550 MB), `minilm` (480 MB), `distilgpt2` (350 MB) e DistilBERT (270 MB) vengono scaricati la prima volta che li usi.
    {{[Come notebook](tour.it.ipynb). [In English](tour.md).|[Con i comandi](tour.it.md). [In English](tour.ipynb).}}

- en: |
    {{|The first cell finds the project, and installs it if that is needed. In Jupyter, open this notebook from the `docs` folder of a clone. In Colab, set `SOURCE` to the project's git URL, or to a folder that you have uploaded; if Colab asks to restart the session, do so and run the cell again.}}
  it: |
    {{|La prima cella trova il progetto e, se serve, lo installa. In Jupyter, apri questo notebook dalla cartella `docs` di un clone. In Colab, scrivi in `SOURCE` l'URL git del progetto, o una cartella che hai caricato; se Colab chiede di riavviare la sessione, riavviala ed esegui di nuovo la cella.}}
  py:
    - |
      import subprocess
      from importlib.util import find_spec
      from pathlib import Path

      SOURCE = ".."

      is_url = "://" in SOURCE or SOURCE.startswith("git@")
      project = Path("gpt-source" if is_url else SOURCE).expanduser().resolve()
      if is_url and not project.exists():
          subprocess.run(["git", "clone", "--depth=1", "--", SOURCE, project], check=True)
      corpus = project / "examples" / "corpus.txt"
      if not corpus.exists():
          raise FileNotFoundError(f"{corpus} is missing. Set SOURCE to the project's folder or git URL.")
      if not find_spec("gptcli"):
          %pip install --quiet "{project}"
    - |
      from IPython.display import display

      import gptcli

      demo, gpt2, minilm = (gptcli.load(name) for name in ("demo", "gpt2", "minilm"))
      lines = corpus.read_text(encoding="utf-8").splitlines()
      models = project / "models" / "tour"
      models.mkdir(parents=True, exist_ok=True)

- en: |
    ## 1. Why does Italian cost more than English?

    A model reads tokens: pieces of text from a fixed list. Each takes time, and room in the context.
    GPT-2's list was learned from English, so it needs 7 tokens for this sentence and 16 for its
    translation. Nothing makes Italian harder: `demo` learned its list from Italian, and needs 23 and 8.
    `minilm` learned from many languages, and does well on both: 9 and 11, counting the two marks that
    it puts around any text.
  it: |
    ## 1. Perché l'italiano costa più dell'inglese?

    Un modello legge token: pezzi di testo presi da un elenco fisso. Ognuno richiede tempo e occupa
    spazio nel contesto. L'elenco di GPT-2 è ricavato dall'inglese: gli bastano 7 token per la frase
    inglese, ma ne servono 16 per quella italiana. Non è colpa dell'italiano: `demo`, che l'elenco l'ha
    ricavato dall'italiano, ne usa 23 e 8. `minilm` ha imparato da molte lingue, e se la cava con entrambe: 9 e 11,
    compresi i due segnali che mette intorno a ogni testo.
  sh: |
    gpt tokenize -m gpt2 -m minilm -m demo "the insurance company pays for the damage"
    gpt tokenize -m gpt2 -m minilm -m demo "la compagnia di assicurazione paga il danno"
  py:
    - gptcli.compare_tokenizers("the insurance company pays for the damage", [gpt2, minilm, demo])
    - gptcli.compare_tokenizers("la compagnia di assicurazione paga il danno", [gpt2, minilm, demo])

- en: |
    `score` shows which of your terms a model breaks up, and how many bits of surprise each costs it.
  it: |
    `score` mostra quali dei tuoi termini il modello spezza, e quanti bit di sorpresa gli costa ciascuno.
  sh: |
    gpt inspect score -m gpt2 -m demo "il massimale di polizza copre il danno"
  py:
    - |
      text = "il massimale di polizza copre il danno"
      display(gpt2.score(text), demo.score(text))

- en: |
    ## 2. How does BPE build a word?

    It starts from bytes and joins neighbours, in the order in which those pairs were learned. GPT-2
    stops at three pieces. In the demo's corpus "massimale" is common, so the joining goes all the way.
  it: |
    ## 2. Come fa il BPE a costruire una parola?

    Parte dai byte e unisce i pezzi vicini, nell'ordine in cui ha imparato quelle coppie. GPT-2 si ferma
    a tre pezzi. Nel corpus di `demo` "massimale" è frequente, e le unioni arrivano fino in fondo.
  sh: |
    gpt tokenize -m gpt2 --steps " massimale"
    gpt tokenize -m demo --steps " massimale"
  py:
    - display(gpt2.merges(" massimale"), demo.merges(" massimale"))

- en: |
    ## 3. Is "gatto" nearer to "felino" than to "pizza"?

    Each token becomes a vector. Words that are used alike end up pointing the same way, and the cosine
    measures that: 0.55 for "felino", and 0.26 for "pizza". Some directions carry a meaning of their
    own, so sums can work: apart from its own three words, each sum here is nearest to the queen.
  it: |
    ## 3. "Gatto" è più vicino a "felino" o a "pizza"?

    Ogni token diventa un vettore. Le parole usate in modo simile finiscono per puntare nella stessa
    direzione, e il coseno lo misura: 0,55 con "felino", 0,26 con "pizza". Certe direzioni hanno un
    significato proprio, e così possono funzionare anche le somme: escluse le tre parole di partenza,
    qui la più vicina al risultato è la regina, in entrambe le lingue.
  sh: |
    gpt embed -m minilm gatto felino pizza
    gpt embed -m gpt2 --analogy "king - man + woman"
    gpt embed -m demo --analogy "re - uomo + donna"
    gpt embed -m demo --map re regina principe principessa uomo donna ragazzo ragazza gatto cane \
      felino leone pizza pasta pane mela roma milano rosso verde -o map.html
  py:
    - minilm.compare(["gatto", "felino", "pizza"])
    - display(gpt2.analogy("king - man + woman"), demo.analogy("re - uomo + donna"))
    - |
      demo.map(
          "re regina principe principessa uomo donna ragazzo ragazza gatto cane "
          "felino leone pizza pasta pane mela roma milano rosso verde"
      )
  image: {file: images/map.svg, en: Words on a map, it: Parole su una mappa}

- en: |
    {{Leave out `-o` to draw the map in the terminal. The HTML page is a cloud that you can turn.|}}

    ## 4. Does "pesca" have one vector or two?

    Fishing and the peach are the same token, so they start from the same vector. Then the layers mix in
    the words around it. A cosine means little alone, so there are two yardsticks: a third sentence
    about fishing, and a baseline of different words. In `demo`, fishing and fishing end at 0.84,
    fishing and the peach at 0.59, and different words at 0.09. The senses have parted.
  it: |
    {{Senza `-o` la mappa appare nel terminale. La pagina HTML è una nuvola di punti che puoi ruotare.|}}

    ## 4. "Pesca" ha un vettore o due?

    Lo sport e il frutto sono lo stesso token, quindi partono dallo stesso vettore. Poi gli strati vi
    mescolano le parole intorno. Un coseno da solo dice poco, perciò ci sono due termini di paragone:
    una terza frase sullo sport, e il valore che si ottiene fra parole diverse (*baseline*). In `demo`
    le due frasi sullo sport finiscono a 0,84, lo sport e il frutto a 0,59, le parole diverse a 0,09.
    I due significati si sono separati.
  sh: |
    gpt embed -m demo --word pesca "sono andato a pesca" "ho mangiato una pesca" "marco va a pesca"
  py:
    - |
      sentences = ["sono andato a pesca", "ho mangiato una pesca", "marco va a pesca"]
      demo.compare(sentences, word="pesca")

- en: |
    In `minilm` the two senses end at 0.98. Is every cosine that high in this model? No: different words
    get 0.43. And the two sentences about fishing get 0.96, so it has not told the senses apart at all.
    English shows its mistake: the Italian sentence has a cosine of 0.94 with "I ate a fish", and only
    0.54 with "I ate a peach".
  it: |
    In `minilm` i due significati finiscono a 0,98. In questo modello i coseni sono tutti così alti? No:
    fra parole diverse si ha 0,43. E le due frasi sullo sport arrivano a 0,96: dunque i significati non
    li ha proprio distinti. L'inglese svela l'equivoco: la nostra frase ha coseno 0,94 con "I ate a
    fish" (un pesce), e solo 0,54 con "I ate a peach" (una pesca).
  sh: |
    gpt embed -m minilm --word pesca "sono andato a pesca" "ho mangiato una pesca" "marco va a pesca"
    gpt embed -m minilm "ho mangiato una pesca" "I ate a fish" "I ate a peach"
  py:
    - minilm.compare(sentences, word="pesca")
    - minilm.compare(["ho mangiato una pesca", "I ate a fish", "I ate a peach"])

- en: |
    ## 5. Which lines are about my query?

    A sentence model gives a whole line one vector, so lines can be ranked by meaning. These share no
    word with the query, nor even its language. {{The second command saves the vectors for other programs.|`embed` gives the vectors themselves, as a NumPy array.}}
  it: |
    ## 5. Quali righe parlano di ciò che cerco?

    Un modello di frasi dà un solo vettore a tutta la riga, e così le righe si possono ordinare per
    significato. Queste non hanno in comune con la ricerca nemmeno una parola, e neppure la lingua.
    {{Il secondo comando salva i vettori per altri programmi.|`embed` restituisce i vettori, in un array di NumPy.}}
  sh: |
    sed -n 1,200p examples/corpus.txt | gpt embed -m minilm --search "insurance" --top 3
    sed -n 1,200p examples/corpus.txt | gpt embed -m minilm --lines -o vectors.npy
  py:
    - minilm.search("insurance", lines[:200], top=3)
    - minilm.embed(lines[:3])

- en: |
    A folder is searched the same way. Its files are cut into passages that fit the model, and each
    match names its file and line. These three hold the rules, the insurance and the minutes of a block
    of flats. A question about pets finds the rule on "cani e gatti", and one about a pipe finds the
    "tubo". {{`--index`|`index`}} keeps the vectors of the 11 passages, so the second question embeds
    none of them again.
  it: |
    Allo stesso modo si cerca in una cartella. I file vengono divisi in brani a misura del modello, e
    ogni risultato indica il file e la riga. Questi tre contengono il regolamento, l'assicurazione e un
    verbale di un condominio. Una domanda in inglese sugli animali trova la regola su "cani e gatti", e
    una su una perdita d'acqua trova il "tubo". {{`--index`|`index`}} conserva i vettori degli 11 brani,
    così la seconda domanda non ne ricalcola nessuno.
  sh: |
    gpt embed -m minilm --search "Can I keep a pet?" -i examples/condominio \
      --index condominio.index --top 2
    gpt embed -m minilm --search "Who pays if a pipe bursts?" -i examples/condominio \
      --index condominio.index --top 2
  py:
    - |
      folder, index = project / "examples" / "condominio", models / "condominio.index"
      minilm.search("Can I keep a pet?", folder, index=index, top=2)
    - minilm.search("Who pays if a pipe bursts?", folder, index=index, top=2)

- en: |
    ## 6. Whom does "pesca" look at?

    In each head, a token's query is compared with every key. The softmax turns those scores into
    weights, and the weights mix the values. The verb tells the two senses apart, so ask which heads
    take "pesca" to the verb. Only head 0.3 does so in both sentences: it gives 60% to "andato", and 84%
    to "mangiato".
  it: |
    ## 6. A quali parole guarda "pesca"?

    In ogni testa, la query di un token viene confrontata con tutte le chiavi. La softmax trasforma i
    punteggi in pesi, e i pesi mescolano i valori. A distinguere i due significati è il verbo: cerchiamo
    allora le teste che portano da "pesca" al verbo. Solo la testa 0.3 lo fa in entrambe le frasi: dà il 60% ad "andato" e l'84% a
    "mangiato".
  sh: |
    gpt attend -m demo "sono andato a pesca" --from pesca --to andato
    gpt attend -m demo "ho mangiato una pesca" --from pesca --to mangiato
  py:
    - demo.find_heads("sono andato a pesca", from_="pesca", to="andato")
    - demo.find_heads("ho mangiato una pesca", from_="pesca", to="mangiato")

- en: |
    Does it just look two tokens back? Put a word in between, and it still gives the verb 73%. Then
    follow its arithmetic for one row, and see it among the other heads.
  it: |
    E se guardasse semplicemente due token indietro? Metti una parola in mezzo: al verbo dà ancora il
    73%. Poi segui i suoi calcoli per una riga, e confrontala con le altre teste.
  sh: |
    gpt attend -m demo "ho mangiato ieri una pesca" --head 0.3
    gpt attend -m demo "sono andato a pesca" --explain pesca --head 0.3
    gpt attend -m demo "sono andato a pesca" --all
    gpt attend -m demo "sono andato a pesca" -o attention.html
  py:
    - demo.attend("ho mangiato ieri una pesca", head="0.3")
    - demo.explain("sono andato a pesca", "pesca", head="0.3")
    - demo.attend("sono andato a pesca")
  image: {file: images/attention.svg, en: Attention as a heat map, it: L'attenzione come mappa di calore}

- en: |
    Attention shows where a head looks, and not whether the model needs it. With head 0.3 switched off,
    the peach is still "dolce" or "matura".
  it: |
    L'attenzione dice dove guarda una testa, non se il modello ne ha bisogno. Anche con la testa 0.3
    spenta, la pesca resta "dolce" o "matura".
  sh: |
    gpt inspect next -m demo "ho mangiato una pesca" --ablate 0.3
  py:
    - gptcli.load("demo", ablate="0.3").next("ho mangiato una pesca")

- en: |
    A GPT may look only backwards. An encoder such as `minilm` looks both ways. In GPT-2 most attention
    goes to the first token, where heads rest when they have nothing to fetch. {{`--no-sink`|`no_sink=True`}} shows the
    remainder.
  it: |
    Un GPT può guardare solo indietro; un encoder come `minilm` guarda anche avanti. In GPT-2 gran parte
    dell'attenzione va al primo token, dove le teste si posano quando non hanno nulla da prendere.
    {{`--no-sink`|`no_sink=True`}} mostra il resto.
  sh: |
    gpt attend -m gpt2 "sono andato a pesca" --words
    gpt attend -m minilm "sono andato a pesca" --words
  py:
    - gpt2.attend("sono andato a pesca", words=True)
    - minilm.attend("sono andato a pesca", words=True)

- en: |
    ## 7. How does a model know the order of words?

    Attention alone does not. GPT-2 adds a learned vector for each position, and the first Transformer
    added waves. RoPE turns each query and key by an angle, so that their product depends on how far
    apart they are, and not on where.
  it: |
    ## 7. Come fa un modello a conoscere l'ordine delle parole?

    L'attenzione da sola non lo conosce. GPT-2 somma un vettore appreso per ogni posizione; il primo
    Transformer sommava delle onde. RoPE ruota query e chiavi, in modo che il loro prodotto dipenda da
    quanto sono distanti e non da dove si trovano.
  sh: |
    gpt inspect positions -m gpt2
    gpt inspect positions --kind sinusoidal
    gpt inspect positions --kind rope
  py:
    - gpt2.positions()
    - gptcli.positions(kind="sinusoidal")
    - gptcli.positions(kind="rope")

- en: |
    Train one layer with no positions, and it gives the same probabilities whoever bites whom.
  it: |
    Addestra un solo strato senza posizioni: darà le stesse probabilità, chiunque sia a mordere.
  sh: |
    gpt train -c examples/no-positions.yaml -o orderless
    gpt inspect next -m orderless "il cane morde l'uomo e"
    gpt inspect next -m orderless "l'uomo morde il cane e"
  py:
    - |
      settings = project / "examples" / "no-positions.yaml"
      gptcli.train(corpus, models / "orderless", config=settings, overwrite=True)
    - |
      orderless = gptcli.load(models / "orderless")
      display(*orderless.next(["il cane morde l'uomo e", "l'uomo morde il cane e"], top=5))

- en: |
    Why do both end in "e"? The prediction is made at the last token, from its own vector and from what
    its query gathers. The words before it are a bag with no order, but the last one is not in doubt.
    Without "e", one sentence ends in "uomo" and the other in "cane", and even this model tells them
    apart.
  it: |
    Perché finiscono entrambe con "e"? La previsione nasce sull'ultimo token, dal suo vettore e da ciò
    che raccoglie la sua query. Le parole precedenti sono un mucchio senza ordine, ma quale sia l'ultima
    il modello lo sa sempre. Senza la "e", una frase finisce con "uomo" e l'altra con "cane", e perfino
    questo modello le distingue.
  sh: |
    gpt inspect next -m orderless "il cane morde l'uomo"
    gpt inspect next -m orderless "l'uomo morde il cane"
  py:
    - display(*orderless.next(["il cane morde l'uomo", "l'uomo morde il cane"], top=5))

- en: |
    ## 8. Where does the prediction form?

    `trace` follows a token through each stage, with shapes. `lens` reads out what each layer would
    answer: layer 0 still says "gatto", and from layer 1 on it is "topo". `next` shows the final
    probabilities, which a low temperature sharpens and a high one flattens.
  it: |
    ## 8. Dove nasce la previsione?

    `trace` segue un token in ogni fase, con le dimensioni. `lens` legge che cosa risponderebbe ogni
    strato: lo strato 0 dice ancora "gatto", dall'1 in poi la risposta è "topo". `next` mostra le
    probabilità finali, che una temperatura bassa concentra e una alta appiattisce.
  sh: |
    gpt inspect trace -m demo "il gatto mangia il"
    gpt inspect lens -m demo "il gatto mangia il"
    gpt inspect next -m demo "il gatto" --temperature 0.5 --temperature 2
  py:
    - demo.trace("il gatto mangia il")
    - demo.lens("il gatto mangia il")
    - demo.next("il gatto", temperature=[0.5, 2])
  image: {file: images/lens.svg, en: The logit lens, it: La logit lens}

- en: |
    ## 9. What does context cost, and is it used?

    Two thirds of GPT-3's parameters are in its MLPs. Attention's work grows with the square of the
    length, yet at 2,048 tokens it is under 2% of the total. Then one text is scored with more and more
    context: the loss falls each time that the window doubles, but past 32 tokens there is little left
    for `demo` to gain.
  it: |
    ## 9. Quanto costa il contesto, e serve davvero?

    Due terzi dei parametri di GPT-3 stanno negli MLP. Il lavoro dell'attenzione cresce con il quadrato
    della lunghezza, eppure a 2.048 token è meno del 2% del totale. Poi valutiamo lo stesso testo con un
    contesto sempre più lungo: la perdita cala a ogni raddoppio della finestra, ma oltre i 32 token a
    `demo` resta poco da guadagnare.
  sh: |
    gpt inspect cost --preset gpt3
    sed -n 1,500p examples/corpus.txt | gpt inspect score -m demo --by-position
  py:
    - gptcli.cost(preset="gpt3")
    - demo.score("\n".join(lines[:500]), by_position=True)

- en: |
    ## 10. How does it learn?

    One step measures the loss, finds how each weight affects it, and nudges them all, so that the loss
    falls. Repeated, that pulls random embeddings into clusters.
  it: |
    ## 10. Come impara?

    Un passo misura la perdita, calcola quanto vi incide ogni peso e li ritocca tutti, in modo da farla
    scendere. Passo dopo passo, vettori nati a caso si raccolgono in gruppi.
  sh: |
    gpt inspect learn -m demo "il topo mangia il gatto"
    gpt inspect training -m demo --map re regina uomo donna gatto cane felino pizza pasta pane
  py:
    - demo.learn("il topo mangia il gatto")
    - |
      words = "re regina uomo donna gatto cane felino pizza pasta pane"
      gptcli.drift(words.split(), "demo")

- en: |
    Fine-tuning does the same to a pretrained model. Take ten steps on our lines about insurance, with
    every weight free to move. In a sentence that is not among them, "massimale di polizza" then costs
    under half the bits. Yet the embedding table has hardly changed: the nearest word to "polizza" is
    still "pizza", which is only spelled like it.
  it: |
    Il fine-tuning fa lo stesso con un modello già addestrato. Facciamo dieci passi sulle nostre righe
    che parlano di assicurazioni, lasciando liberi tutti i pesi. In una frase che lì non compare,
    "massimale di polizza" costa ora meno della metà dei bit. Eppure la tabella dei vettori è quasi
    identica: la parola più vicina a "polizza" resta "pizza", che le somiglia solo per come si scrive.
  sh: |
    grep polizza examples/corpus.txt | gpt train - --from distilgpt2 -o tuned \
      --lora 0 --steps 10 --batch 4 --context 32
    gpt inspect score -m distilgpt2 -m tuned "non conosco il massimale di polizza"
    gpt embed -m distilgpt2 --near polizza --among examples/corpus.txt
    gpt embed -m tuned --near polizza --among examples/corpus.txt
  py:
    - |
      insurance = models / "insurance.txt"
      insurance.write_text("".join(f"{line}\n" for line in lines if "polizza" in line), encoding="utf-8")
      options = {"lora": 0, "steps": 10, "batch": 4, "context": 32}
      gptcli.train(insurance, models / "tuned", from_="distilgpt2", overwrite=True, **options)
    - |
      before, after = gptcli.load("distilgpt2"), gptcli.load(models / "tuned")
      text = "non conosco il massimale di polizza"
      display(before.score(text), after.score(text))
    - display(before.near("polizza", among=lines), after.near("polizza", among=lines))

- en: |
    ## 11. Find the induction heads, and switch them off

    Show GPT-2 random tokens twice, and it predicts the second round almost perfectly. Induction heads
    do that: they look at what followed this token the last time. `heads` finds them. Without the best
    five, the loss on the repetition leaps from 0.3 to 5.2, and the made-up words are no longer copied.
  it: |
    ## 11. Trova le teste di induzione, e spegnile

    Mostra a GPT-2 due volte gli stessi token casuali, e prevederà la seconda serie quasi alla
    perfezione. È merito delle teste di induzione, che guardano che cosa seguiva questo token la volta
    prima. `heads` le trova. Senza le cinque migliori, la perdita sulla ripetizione balza da 0,3 a 5,2,
    e le parole inventate non vengono più copiate.
  sh: |
    gpt inspect heads -m gpt2
    gpt inspect heads -m gpt2 --ablate 5.1,5.5,6.9,7.2,7.10
    gpt generate -m gpt2 "zup kel vorn dax mip zup kel" -n 6 --temperature 0
    gpt generate -m gpt2 "zup kel vorn dax mip zup kel" -n 6 --temperature 0 --ablate 5.1,5.5,6.9,7.2,7.10
  py:
    - gpt2.heads()
    - |
      without = gptcli.load("gpt2", ablate="5.1,5.5,6.9,7.2,7.10")
      without.heads()
    - |
      for model in (gpt2, without):
          display(model.generate("zup kel vorn dax mip zup kel", max_tokens=6, temperature=0))

- en: |
    ## 12. Why Mary, and not John?

    `why` splits Mary's lead among the heads: 9.9, 9.6 and 10.0 write most of it, and 10.7 works against
    it. Then it replaces each input token with random ones, and measures what is lost. "Mary" counts
    most. The second "John" helps her too: he is giving, so he cannot be receiving.
  it: |
    ## 12. Perché Mary, e non John?

    `why` ripartisce fra le teste il vantaggio di Mary: 9.9, 9.6 e 10.0 ne scrivono la maggior parte,
    mentre 10.7 rema contro. Poi sostituisce ogni token della frase con altri presi a caso, e misura
    quanto si perde. "Mary" è quello che conta di più. Anche il secondo "John" la aiuta: se è lui a
    dare, non può essere lui a ricevere.
  sh: |
    gpt inspect why -m gpt2 "When John and Mary left, John gave it to" --target Mary --versus John
  py:
    - |
      prompt = "When John and Mary left, John gave it to"
      gpt2.why(prompt, "Mary", versus="John")

- en: |
    `patch` copies parts of this run into one where Mary is giving, to find where the answer travels. It
    stays at the giver's name up to layer 7, and by layer 9 most of it has moved to the last token. The
    heads that look from there to "John" most are in just those layers: 8.6 and 7.9.
  it: |
    `patch` copia parti di questa esecuzione in un'altra, in cui è Mary a dare, per scoprire dove passa
    la risposta. Fino allo strato 7 resta sul nome di chi dà; allo strato 9 si è già spostata in gran
    parte sull'ultimo token. Le teste che da lì guardano di più "John" stanno proprio in quegli strati:
    sono 8.6 e 7.9.
  sh: |
    gpt inspect patch -m gpt2 "When John and Mary left, John gave it to" \
      "When John and Mary left, Mary gave it to" --target Mary --versus John
    gpt attend -m gpt2 "When John and Mary left, John gave it to" --to John
  py:
    - gpt2.patch(prompt, "When John and Mary left, Mary gave it to", "Mary", versus="John")
    - gpt2.find_heads(prompt, to="John")

- en: |
    {{`--steer`|`steer`}} adds a direction to the model's stream, and this one makes kind words likelier.
    {{`explore` lets you switch heads off and sample, live. `?` lists its keys.|To switch heads off and sample live, run `gpt explore -m gpt2` in a terminal.}}
  it: |
    {{`--steer`|`steer`}} somma una direzione al flusso interno del modello: questa rende più probabili le parole
    gentili. {{Con `explore` spegni le teste e generi dal vivo; `?` ne elenca i tasti.|Per spegnere le teste e generare dal vivo, esegui `gpt explore -m gpt2` in un terminale.}}
  sh: |
    gpt generate -m gpt2 "I think you are" --steer "Love - Hate" -n 20 --seed 0
    gpt explore -m gpt2 "When John and Mary left, John gave it to"
  py:
    - gptcli.load("gpt2", steer="Love - Hate").generate("I think you are", max_tokens=20, seed=0)

- en: |
    ## 13. What belongs in the gap?

    A GPT learns by guessing the next token. An encoder such as BERT learns by guessing hidden ones, and
    may read on both sides of the gap. These two sentences differ only in their ends, so a GPT would
    give both the same word. DistilBERT puts "phone" in the first and "money" in the second.
  it: |
    ## 13. Che cosa va nello spazio vuoto?

    Un GPT impara indovinando il token successivo. Un encoder come BERT impara indovinando token
    nascosti, e può leggere sia prima sia dopo il vuoto. Queste due frasi differiscono solo nel finale,
    quindi un GPT proporrebbe per entrambe la stessa parola. DistilBERT mette "phone" (il telefono) nella
    prima e "money" (i soldi) nella seconda.
  sh: |
    gpt inspect next -m distilbert/distilbert-base-uncased \
      "I left my [MASK] at home, so I could not call you."
    gpt inspect next -m distilbert/distilbert-base-uncased \
      "I left my [MASK] at home, so I could not pay."
  py:
    - |
      bert = gptcli.load("distilbert/distilbert-base-uncased")
      gap = "I left my [MASK] at home, so I could not call you."
      display(*bert.next([gap, "I left my [MASK] at home, so I could not pay."], top=5))

- en: |
    `lens` and `why` work at the gap too. "phone" comes first only in layer 5, the last. Of all the
    tokens, the one that does most to put it ahead of "keys" is "call", which stands after the gap.
  it: |
    Anche `lens` e `why` lavorano sul vuoto. "phone" passa in testa solo allo strato 5, l'ultimo. Il token
    che più di tutti lo fa preferire a "keys" (le chiavi) è "call", che viene dopo il vuoto.
  sh: |
    gpt inspect lens -m distilbert/distilbert-base-uncased \
      "I left my [MASK] at home, so I could not call you."
    gpt inspect why -m distilbert/distilbert-base-uncased \
      "I left my [MASK] at home, so I could not call you." \
      --target phone --versus keys
  py:
    - bert.lens(gap)
    - bert.why(gap, "phone", versus="keys")
