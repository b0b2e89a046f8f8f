package trainlog

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// role is what a name makes of the number after it.
type role uint8

const (
	roleNone role = iota
	// roleSignal is a model signal other than the loss.
	roleSignal
	roleLoss
	roleValidation // a validation's loss or metric, or the best so far
	roleStep
	roleEpoch
	roleTurn // a round, a tick or an episode, which counts where nothing else does
	roleRank
	roleRate    // steps a second
	roleTime    // of a step, of the steps since the last line, or of the whole run
	roleSkipped // steps skipped since the last line
	roleRunTime // in the summary of a run that has ended
	roleSplit   // a column that says whether its row is of training or validation
)

// Of several names with one role, the one with the highest score is read.
const (
	scoreMinor = iota + 1 // a term of the loss, a batch within an epoch
	scoreFair
	scorePlain
	scoreExact
	scoreNamed // by the settings
)

// meaning is what the text before a number says.
type meaning struct {
	role   role
	signal event.Signal
	score  int
	// text is all that stood before the number, and key the name in a normal form.
	text, key string
	// name is a loss's name as the log writes it.
	name string
	// counter is a counter's last word, without whatever stood before it.
	counter string
	// unit is the seconds in one of the name's units, or zero when it has none.
	unit float64
	// aside says that the line is about validation or checkpoints from here on, and training that it no longer is.
	aside, training bool
	// tagged says that the whole line is a validation's, as "split": "val" does wherever it stands.
	tagged bool
	// plainLabel says that the name, as a progress bar's label, speaks of nothing but training.
	plainLabel bool
	// elapsed marks a time that is more likely a running total than a step's.
	elapsed bool
	// unsure marks a name that is a loss only by its place, as in "Epoch 3: train=0.5".
	unsure bool
	// whole is what such a name means before a whole number.
	whole *meaning
	// rises marks a name of adversarial or reinforcement learning, whose losses rise by nature.
	rises bool
	// uneven marks a counter of things that differ in size, and prepares one of data.
	uneven, prepares bool
	// follows is the loss that a counter names, as "Loss after epoch" does. The next number is its value.
	follows *meaning
	// measures marks a name of time, memory, reward or energy, whose "total" is no loss.
	measures bool
	// works marks a verb of work, as in "Processing file", whose number soon counts as progress.
	works bool
	// infers marks a label that says only that a model is being applied, as "Infer:" does.
	infers bool
	// inert marks a name whose number is never progress, however it rises.
	inert bool
	// remark marks a text that holds a remark's phrase, or was cut short and may have.
	remark bool

	// climb follows the number on lines with no loss. It is all that changes in a meaning.
	climb climb
}

const (
	validationWords = " val valid validation validate validating eval evaluation evaluate evaluating test testing dev sanity "
	asideWords      = " best saving saved checkpoint ckpt resume resumed resuming loaded loading restored "
	trainingWords   = " train training trn tr "
	splitWords      = " split mode phase stage subset set type event "
	// fillerWords qualify a name without changing what it is.
	fillerWords  = " info debug root main metrics metric stats perf runtime timers timing throughput current cur completed finished final at " + trainingWords
	notLossWords = " scale scaler scaling weight weights coef coeff factor lambda alpha every type fn window min max std var count" +
		" ppl perplexity tokens packet packets signal link sync time threshold ratio delta change "
	averageWords = " avg average mean running ema smooth smoothed epoch "
	sumWords     = " total tot sum combined joint "
	wholeWords   = sumWords + "lm reduced global step batch iter all overall value is was on the minibatch "
	stepWords    = " step steps iter iters iteration iterations it itr update updates batch "
	timeWords    = " time seconds second secs sec s ms msec us duration latency "
	// Losses that are named for a player of a game rise by nature, as do those beside a reward.
	playerWords = " d g gen generator dis disc discriminator adv adversarial gan actor critic policy pg ppo q qf td vf surrogate "
	rewardWords = " reward rewards rew episode episodes exploration "
	dataWords   = " map mapping filter filtering download downloading fetching loading reading extracting converting resizing caching" +
		" tokenize tokenizing tokenizer preprocess preprocessing preparing packing grouping dataset split shards "
	workWords = " processing processed simulating simulated solving solved generating generated computing computed running working" +
		" rendering predicting analyzing analysing testing evaluating finished completed done "
	// guessWords name a loss only beside a counter, and only where nothing is called one.
	guessWords   = " total elbo recon rec reconstruction criterion err error g j rmse mae bce ls "
	measureWords = timeWords + "elapsed data memory mem used reward rewards return score energy kinetic potential "
	inertWords   = " warning warn error rank gpu device cuda layer layers block channel port pid job file seed version "
)

// in reports whether a list, which has a space at each end, holds the word.
func in(list, word string) bool {
	for from := 0; word != "" && word[0] != ' '; from++ {
		i := strings.Index(list[from:], word)
		if i < 0 {
			break
		}
		from += i
		if list[from-1] == ' ' && list[from+len(word)] == ' ' {
			return true
		}
	}
	return false
}

func anyIn(list string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return in(list, word) })
}

func allIn(list string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !in(list, word) })
}

func without(list string, words []string) []string {
	if !anyIn(list, words) {
		return words
	}
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return in(list, word) })
}

// translations are the words for a loss and an epoch in other languages.
var translations = map[string]string{
	"pérdida": "loss", "perdida": "loss", "perda": "loss", "perte": "loss", "verlust": "loss", "损失": "loss", "損失": "loss",
	"época": "epoch", "epoca": "epoch", "époque": "epoch", "epoche": "epoch",
}

// wordsOf splits a name at punctuation and at the humps of camelCase, in lower case.
func wordsOf(name string) []string {
	var spaced strings.Builder
	spaced.Grow(len(name) + 8)
	var last rune
	for _, c := range name {
		if unicode.IsUpper(c) && unicode.IsLower(last) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(c))
		last = c
	}
	words := strings.FieldsFunc(strings.ReplaceAll(spaced.String(), "loss", " loss"), func(c rune) bool { return !isWordRune(c) })
	for i, word := range words {
		if english, ok := translations[word]; ok {
			words[i] = english
		}
	}
	return words
}

func isWordRune(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) }

// clauseOf drops what a logger or an earlier phrase put before the name itself.
func clauseOf(text string) string {
	// A table with a row for each name: "| loss    | 2.5 |".
	if row := strings.TrimSpace(text); strings.HasPrefix(row, "| ") && strings.HasSuffix(row, " |") && strings.Count(row, "|") == 2 {
		text = strings.TrimSuffix(row, "|")
	}
	text = strings.TrimRight(strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(text, " "), "->"), "',"), " \t:=\"'[(#]")
	for _, end := range []string{":", "]", " - ", "  ", "\t", "|", ",", ";", "{", "=", ">", ". "} {
		if i := strings.LastIndex(text, end); i >= 0 {
			text = text[i+len(end):]
		}
	}
	return text
}

// wrapper is how NumPy, PyTorch, JAX and TensorFlow begin to print a scalar.
var wrapper = regexp.MustCompile(`(?i)\b(tensor|tf\.tensor|(device)?array|(np|jnp)\.float\d*)\(\[*$`)

// tag is a name whose value is one word, unlike the "phase: val_loss" of a name with a prefix.
var tag = regexp.MustCompile(`(?i)[a-z]["']?\s*[:=]\s*["']?(val|valid|validation|eval|test|dev)(["',|}]|\s*$|\s+[a-z_]+=)`)

// sourceFile is how a warning names its place, as in "modules/loss.py:96".
var sourceFile = regexp.MustCompile(`\w\.(py|cpp|cc|cu|h|go|jl|lua)[:(]$`)

// lists match names that come together before their values, as in "[train, val]: [" and "train/val loss: ".
var lists = []*regexp.Regexp{
	regexp.MustCompile(`(?:^.*, +)?[\[(](\w[\w ]*)(?:, ?\w[\w ]*)+[\])]( ?[:=] ?)[\[(]$`),
	regexp.MustCompile(`(?i)\(?\b(train(?:ing)?)(?: ?/ ?(?:val|valid|validation|test|dev))+\b\)?([\w ]*[:=] *)$`),
}

// firstOfList keeps the name that the first value belongs to.
func firstOfList(text string) string {
	if end := at([]byte(text), len(text)-1); (end == '[' || end == '(') && strings.Contains(text, ",") {
		return lists[0].ReplaceAllString(text, "$1$2")
	}
	if strings.Contains(text, "/") && strings.Contains(text, "rain") {
		return lists[1].ReplaceAllString(text, "$1$2")
	}
	return text
}

// lossAtCounter splits "Loss after epoch " into its loss and its counter.
func lossAtCounter(s Settings, text string, words []string) *meaning {
	n := len(words)
	if n < 3 || !in(" step iter iteration epoch batch round ", words[n-1]) || !in(" at after for in on of ", words[n-2]) || strings.ContainsAny(text[max(0, len(text)-2):], ":=") {
		return nil
	}
	loss := interpret(s, strings.Join(words[:n-2], " "))
	if loss.role != roleLoss {
		return nil
	}
	m := interpret(s, words[n-1])
	m.follows = loss
	return m
}

// interpret works out what a name means. It is slow, and its callers remember the answer.
func interpret(s Settings, text string) *meaning {
	if strings.Contains(text, "(") {
		text = wrapper.ReplaceAllString(text, "")
	}
	if end := text[max(0, len(text)-6):]; strings.Contains(end, ".") && sourceFile.MatchString(end) {
		return &meaning{key: "line", inert: true}
	}
	if strings.HasPrefix(text, "wandb: ") {
		return &meaning{key: "wandb", inert: true} // its closing summary repeats old values
	}
	text = firstOfList(text)
	clause := clauseOf(text)
	all := wordsOf(text)
	words := all
	if !strings.HasPrefix(text, clause) || strings.ContainsFunc(text[len(clause):], isWordRune) {
		words = wordsOf(clause)
	}
	// "Loss: train=2.5 val=2.9"
	if n := len(all); len(words) == 1 && n > 1 && all[n-2] == "loss" && in(trainingWords, words[0]) {
		words = all[n-2:]
	}
	aside := anyIn(validationWords+asideWords, all)
	if m := lossAtCounter(s, text, words); m != nil {
		m.aside = aside
		return m
	}
	m := &meaning{key: strings.Join(words, " "), score: scorePlain, aside: aside}
	m.measures, m.works = anyIn(measureWords, all), anyIn(workWords, all)
	m.infers = len(all) == 1 && in(" infer inference predict prediction predicting ", all[0])
	for i := 1; i < len(all); i++ {
		m.tagged = m.tagged || in(splitWords, all[i-1]) && in(validationWords, all[i]) && tag.MatchString(text)
	}
	m.training = anyIn(trainingWords, words) && !anyIn(validationWords+asideWords, words)
	m.plainLabel = allIn(fillerWords+stepWords+"epoch epochs batches model loop progress pretraining finetuning ", words)
	m.prepares, m.inert = anyIn(dataWords, all), anyIn(inertWords, all) && !anyIn(" processing processed ", all) && (!m.works || !slices.Contains(all, "file"))
	m.rises = anyIn(rewardWords, words) && !anyIn(" chosen rejected margin margins accuracies accuracy model ", words)
	if len(words) > 0 {
		m.counter = words[len(words)-1]
	}
	named := func(name string) bool {
		if name != "" {
			name = strings.Join(wordsOf(name), "")
		}
		return name != "" && (name == strings.Join(words, "") || name == strings.Join(all, ""))
	}
	switch {
	case len(words) == 0:
	case named(s.Loss):
		m.role, m.score, m.training = roleLoss, scoreNamed, true
	case named(s.Step):
		m.role, m.score = roleStep, scoreNamed
	case m.key == "train runtime":
		m.role = roleRunTime
	case anyIn(" loss losses nll xent ce ", words) || strings.HasSuffix(m.key, "cross entropy"):
		m.asLoss(words)
	case len(words) > 0 && in(" cost objective mse trl ", m.counter) && len(without(fillerWords+averageWords+validationWords, words)) == 1:
		// Other names for a loss, which count only where nothing is called one.
		m.asLoss(words)
		if m.role == roleLoss {
			m.score = scoreMinor
		}
	case m.training && (anyIn(" mse rmse mae bce l1 l2 ", words) && !anyIn(notLossWords+"norm ", words) ||
		in(" err error ", m.counter) && len(without(fillerWords+averageWords, words)) == 1):
		m.role, m.score = roleLoss, scoreMinor
	case !m.measures && guessed(words, all):
		m.whole = new(*m)
		m.role, m.score, m.unsure, m.rises = roleLoss, scoreMinor, true, true
	case anyIn(validationWords, words):
		// "val_acc" is one field of a line, where "Validation:" or "val_step" speaks for the whole of it.
		if strings.ContainsAny(clause, "_/") && !anyIn(stepWords+"epoch ", words) && !anyIn(validationWords, all[:len(all)-len(words)]) {
			m.role = roleValidation
		}
	case len(words) > 1 && secondsIn(m.counter) == 1 && isRate(clause):
		m.role = roleRate
	default:
		if core := without(fillerWords, words); !m.asCounter(core) && !m.asSignal(core) {
			m.asTime(core)
		}
	}
	if m.role == roleLoss {
		m.name = nameOf(clause, m.key)
	}
	return m
}

// guessed reports whether a name may be a loss by habit: "train", "total", "ELBO", "L_pde".
func guessed(words, all []string) bool {
	if len(all) == 1 && in(" train training l ", words[0]) {
		return true
	}
	rest := without(trainingWords+averageWords, words)
	return len(rest) == 1 && in(guessWords, rest[0]) || len(rest) == 2 && (rest[0] == "l" || rest[0] == "err" && rest[1] == "g")
}

// nameOf is a loss's name without the marks around it, or else its key.
func nameOf(clause, key string) string {
	name := strings.TrimFunc(clause, func(c rune) bool { return !isWordRune(c) && c != ')' })
	if len(wordsOf(name)) != len(strings.Fields(key)) {
		name = key
	}
	return event.Printable(strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], ""))
}

// isRate tells "step/s" and "steps_per_second" from "step_s", which is a time.
func isRate(clause string) bool {
	words := wordsOf(strings.ReplaceAll(clause, "/", " per "))
	n := len(words)
	return n >= 3 && in(stepWords+"batches ", words[n-3]) && words[n-2] == "per" && secondsIn(words[n-1]) == 1
}

func (m *meaning) asLoss(words []string) {
	rest := without(fillerWords+wholeWords+"loss losses ", words)
	if slices.Contains(words, "cross") {
		rest = without(" cross entropy ", rest)
	}
	// A detector's batches wait for their augmentation, so their pace swings threefold within a healthy epoch.
	m.role, m.uneven = roleLoss, m.key == "box loss"
	m.rises = m.rises || anyIn(playerWords, words) || strings.HasSuffix(m.key, "value loss") || m.key == "entropy loss"
	switch {
	case anyIn(notLossWords, words):
		m.role = roleNone
	case anyIn(validationWords+asideWords, words):
		m.role = roleValidation
	case len(rest) == 0 && slices.Contains(words, "total"):
		m.score = scoreExact
	case len(rest) == 0:
	case anyIn(sumWords, words), allIn(averageWords+"ce nll xent per token gen generator g actor pg policy ", rest):
		m.score = scoreFair
	default:
		m.score = scoreMinor
	}
}

func (m *meaning) asCounter(core []string) bool {
	switch strings.Join(core, " ") {
	case "global step", "global steps", "trainer global step", "num updates", "optimizer step", "opt step", "global iter", "gstep", "global step max steps":
		m.role, m.score = roleStep, scoreExact
	case "step", "iter", "iteration", "it", "itr", "update", "step num", "timestep", "istep", "nstep":
		m.role = roleStep
	case "steps", "iters", "iterations", "updates":
		m.role, m.score = roleStep, scoreFair
	case "batch", "batch idx", "batch id", "minibatch", "mini batch":
		m.role, m.score = roleStep, scoreMinor
	case "epoch", "ep", "epoch num", "epoch no", "epoch number":
		m.role, m.counter = roleEpoch, "epoch"
	case "tick", "timesteps", "total timesteps", "num timesteps":
		m.role = roleTurn
	case "round", "episode", "generation", "cycle", "trial", "sweep":
		m.role, m.uneven = roleTurn, true
	case "rank", "global rank":
		m.role = roleRank
	default:
		// A logger's name or a few words may stand before the counter: "my_model step 5".
		if len(core) < 2 || !in(" step iter iteration epoch round episode ", core[len(core)-1]) || anyIn(timeWords+"per max of from save log warmup ", core) {
			return false
		}
		m.asCounter(core[len(core)-1:])
		m.score = scoreMinor
	}
	return true
}

func (m *meaning) asSignal(core []string) bool {
	m.role = roleSignal
	switch strings.Join(without(" total global actor l2 optim optimizer optimization number num of per ", core), " ") {
	case "grad norm", "gradient norm", "gradnorm", "gnorm", "grad 2 norm", "grads norm", "grad norm step":
		m.signal = event.GradNorm
	case "norm", "grad", "gn":
		m.signal, m.score = event.GradNorm, scoreFair
	case "batch size", "bsz", "bs", "gbs":
		m.signal = event.BatchSize
	case "step skipped":
		m.signal = event.StepSkipped
	case "skipped iterations":
		m.role = roleSkipped
	case "ups":
		m.role = roleRate
	default:
		m.role = roleNone
	}
	return m.role != roleNone
}

func (m *meaning) asTime(core []string) {
	timed := anyIn(timeWords+"dt elapsed wall took timestamp ", core)
	if !timed && !anyIn(" data dataloader dataload compute allreduce reduce comm ", core) {
		return
	}
	subject := strings.Join(without(timeWords+"per in avg mean last ", core), " ")
	for _, word := range core {
		m.unit = max(m.unit, secondsIn(word))
	}
	m.role = roleSignal
	switch subject {
	case "data", "data wait", "data load", "data loading", "dataloader", "dataload", "data loader":
		m.signal, timed = event.DataWaitSeconds, true
	case "compute":
		m.signal, timed = event.ComputeSeconds, true
	case "allreduce", "all reduce", "comm":
		m.signal, timed = event.AllReduceSeconds, true
	case "", "elapsed", "wall", "took", "total", "timestamp":
		m.role, m.elapsed = roleTime, subject != "" || m.training
		if slices.Contains(core, "last") {
			m.role, m.signal = roleSignal, event.StepSeconds
		}
	default:
		m.signal = event.StepSeconds
		timed = timed && (subject == "dt" || in(stepWords, strings.TrimPrefix(subject, "elapsed ")))
	}
	if !timed {
		m.role = roleNone
	}
}

func secondsIn(unit string) float64 {
	switch unit {
	case "s", "sec", "secs", "second", "seconds":
		return 1
	case "ms", "msec":
		return 1e-3
	case "us", "µs":
		return 1e-6
	case "m", "min":
		return 60
	case "h":
		return 3600
	}
	return 0
}
