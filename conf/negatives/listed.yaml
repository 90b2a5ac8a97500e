# For click logs: the results that this user was shown for this query and did not click.
defaults: [uniform, _self_]
name: listed
count: 4
shared_by: 1
side: tail
