class Parser:
    def number(self, text):
        return int(text)


def faulty():
    parser = Parser()
    parser.rules = {"number": parser.number}
    parser.rules["number"]("1")


def fixed():
    parser = Parser()
    parser.rules = {"number": Parser.number}
    parser.rules["number"](parser, "1")
