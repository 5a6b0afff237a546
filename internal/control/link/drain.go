package link

// DrainingRoute stores whether a node is to be emptied, which its Status then says.
const DrainingRoute Route[bool, struct{}] = "draining"
