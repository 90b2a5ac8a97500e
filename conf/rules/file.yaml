# Rules written by hand, by `tercet mine` or `tercet rules`, or by KALE, AnyBURL or AMIE.
name: file
path: null
encoding: utf-8-sig
