package main

func Example() {
	main()
	// Output:
	// 8 3
	// 7 1
}
