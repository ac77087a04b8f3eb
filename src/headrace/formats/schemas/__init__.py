"""TensorFlow's wire formats as data, a module per group. `formats.protos` builds them.

A module has `MESSAGES` and `ENUMS`, and `IMPORTS` if it refers to other groups' types. A message
is a list of fields, separated by semicolons; nested types have dotted names:

    3 input string[]              repeated
    1 value int64[] unpacked      written with a tag before each number
    5 attr string->AttrValue      a map
    2 s bytes @value              a member of the oneof "value"

Fields that a schema leaves out survive in the binary form, and are refused in the text form.
"""
