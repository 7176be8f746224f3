// Package lexicon holds the words that simulated prompts and answers are made
// of. After a space, each is one token to the simulated worker's tokenizer, and
// common enough to be one to real tokenizers too, so a size in words is a size
// in tokens.
package lexicon

import "strings"

// Words are lower-case ASCII. Their order is part of every seeded workload.
var Words = [256]string(strings.Fields(`
	air area arm art ask back bank bar base best big black blue board body book
	box bring build buy call can car card care case cat cell change check child city
	class clear close code cold color come cost cover cross cup cut dark data date day
	deal deep dog door down draw drive drop each early earth east easy edge end even
	event eye face fact fall far fast field file fill film find fire first fish five
	floor food foot form four free front full game get give glass goal gold good great
	green group grow half hand hard head hear heart heat help high hold home hope hot
	hour house ice idea job join keep key kind king know land large last late lead
	left level life light line link list live long look love low main make map mark
	mind money more move music name near need net new news next night north note now
	oil old one only open order out over page paper park part pass past path pay
	pick place plan play point post power press price race rain range rate read real red
	rest right ring river road rock room round rule run safe save sea set ship shop
	show side sign site size sky small snow song sound south space star start state step
	stone stop store story sun table take talk team test text time top town tree true
	turn two type unit use view voice walk wall watch water way west wind word work
`))
